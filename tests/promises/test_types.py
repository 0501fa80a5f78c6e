from tests.promises.typed_program import use


async def test_the_program_that_mypy_checks_also_runs(events):
    await use()
    assert [record.status for record in events("verdict")] == ["passed", "passed"]
