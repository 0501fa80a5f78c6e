"""The result of an MCP tool, out of the content blocks that it travels in."""

from culpable._model import Json
from culpable._model.values.parsing import parsed

_BLOCK_KEYS = frozenset({"type", "text", "id", "annotations", "meta", "_meta", "extras"})


def content_of_result(result: object, structured: object = None) -> object:
    """What an MCP server's tool gave. A result in any other shape is returned as it is.

    Args:
        result: A text block, a list of content blocks, or a whole `CallToolResult` as a mapping.
        structured: The result's structured content, where a framework keeps that apart.
    """
    if isinstance(result, dict) and _is_successful_call_result(result):
        structured = result.get("structuredContent") or result.get("structured_content")
        result = result["content"]
    blocks: list[Json] = result if isinstance(result, list) else [result]
    if not all(map(_is_text_block, blocks)):
        return result
    if isinstance(structured, dict):
        # Structured content must be an object, so servers box any other value.
        if structured.keys() == {"result"}:
            return structured["result"]
        return structured
    if not blocks:
        return result
    texts = [block["text"] for block in blocks]
    values = [parsed(text) for text in texts]
    if len(values) == 1:
        return values[0]
    if any(isinstance(value, str) for value in values):
        return "\n".join(texts)
    return values  # A server gives each item of a list as a block of its own.


def _is_successful_call_result(result: dict[str, Json]) -> bool:
    is_error = result.get("isError", result.get("is_error"))
    return is_error is False and isinstance(result.get("content"), list)


def _is_text_block(block: object) -> bool:
    if not isinstance(block, dict) or block.get("type") != "text":
        return False
    # A record of the application's may have a type and a text too, among fields of its own.
    return isinstance(block.get("text"), str) and block.keys() <= _BLOCK_KEYS
