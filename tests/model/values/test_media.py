import base64
import random

import pytest

from culpable._model.values.media import without_media

ENCODED = base64.b64encode(random.Random(0).randbytes(600)).decode()
WRAPPED = base64.encodebytes(random.Random(0).randbytes(570)).decode()


@pytest.mark.parametrize("media", [ENCODED, ENCODED[:512], WRAPPED])
@pytest.mark.parametrize("words", [0, 1, 101, 102, 103, 250])
def test_media_is_taken_out_wherever_it_stands_in_a_text(media, words):
    before = "word " * words + "See: "
    assert without_media(f"{before}{media} and more").split() == [*before.split(), "and", "more"]


@pytest.mark.parametrize("separator", [" ", ",", "\t", "|", "!"])
def test_a_long_table_is_left_as_it_is(separator):
    table = separator.join(f"row{number}" for number in range(1000))
    assert without_media(table) == table
