from tests.model.graph.runs import run_of

from culpable import Edge, mermaid


def lines(run):
    return [line.strip() for line in mermaid(run).splitlines()]


def test_every_kind_of_edge_is_drawn_with_what_went_unused():
    run = run_of(
        [
            {"agent": "route", "role": "router", "goto": ("tech",), "routes": ("tech", "billing")},
            {"agent": "tech", "after": (0,)},
            {"agent": "search", "kind": "tool", "parent": 1},
            "review",
        ],
        [Edge(source=1, target=3)],
        output_from=(1,),
        agents=("route", "tech", "billing", "legal", "review"),
    )
    assert set(lines(run)) >= {
        "input -.->|run input| s0",
        "s0 -.->|provided to| s1",
        "s1 -.->|parent to child| s2",
        "s2 -->|uses| s1",
        "s1 ==>|produces| answer",
        "answer -.->|evaluated by| s3",
        'u0["billing"]:::unused',
        'u1["legal"]:::unused',
        "s0 -.-x|not taken| u0",
    }


def test_a_route_taken_in_any_round_is_not_unused():
    router = {"agent": "route", "routes": ("a", "b")}
    run = run_of([router | {"goto": ("a",)}, "a", router | {"goto": ("b",)}, "b"])
    assert "not taken" not in mermaid(run)


def test_a_name_cannot_leave_its_label():
    name = 'x"]\nclick s0 "javascript:alert(1)" <img> `b` %%{init}%% #35;'
    drawn = lines(run_of([name]))
    assert len(drawn) == len(lines(run_of(["x"])))
    (label,) = (line[4:-2] for line in drawn if line.startswith('s0["'))
    assert not set(label) & set('"<>`%{}[]')
