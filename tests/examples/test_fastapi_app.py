import re
import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "fastapi_app.py"


def test_under_uvicorn_each_request_streams_and_logs_one_verdict():
    command = [sys.executable, EXAMPLE, "0"]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True
    ) as server:
        try:
            url = next(
                m[0] for line in server.stderr if (m := re.search(r"http://127[\d.:]+", line))
            )

            def ask(question, size=-1):
                with opener.open(f"{url}/ask?question={question}", timeout=30) as response:
                    assert response.headers["Transfer-Encoding"] == "chunked"
                    return (response.read(size) if size > 0 else response.read()).decode()

            assert ask("delivery", size=8) == "Delivery"  # This reader hangs up early.
            with ThreadPoolExecutor(6) as pool:
                replies = list(pool.map(ask, ["refund"] * 5 + ["weather"]))
        finally:
            server.terminate()
        log = server.stderr.read()
    assert replies == ["Refunds take 5 working days. "] * 5 + ["I do not know. "]
    assert (
        len(set(re.findall(r"culpable\.verdict run_id=(\w+)", log))) == log.count("culpable.") == 7
    )
    assert log.count("cause_agent=retrieve") == 1 and "Traceback" not in log
