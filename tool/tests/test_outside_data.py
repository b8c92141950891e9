"""The data sets that may be laid beside the checkout."""

import json
import os

import pytest
from native import plugin
from support import DATA, FRAMEWORKS, ROOT, get_their_answers, interpreter, kinds, must, on, read_lines, report

pytestmark = pytest.mark.outside_data


@pytest.mark.parametrize("mode", ["auto", "full"])
def test_golden_cases_and_faults_pass_on_builtin(mode):
    result = report("check", DATA / "golden", DATA / "faults", "--mode", mode, "--strict")
    assert result["exit"] == 0, [case for case in result["cases"] if case["verdict"] != "pass"]
    assert result["summary"]["pass"] > 1000


@pytest.mark.parametrize("seed", [1, 2, 3, 4, 5])
def test_zoo(seed):
    answers = json.loads((DATA / "zoo/answers.json").read_text())
    cases = report("check", DATA / "zoo/cases.jsonl", *on(f"numpy:{DATA}/zoo/zoo.py"), "--seed", seed)["cases"]
    assert {case["name"] for case in cases if case["verdict"] == "fail"} == {
        name for name, a in answers.items() if not a["right"]
    }
    assert sum(case["verdict"] == "pass" for case in cases) >= 0.9 * sum(a["right"] for a in answers.values())


@pytest.mark.parametrize("target", FRAMEWORKS)
def test_faults_fail_as_noted_with_and_without_expected_values(target):
    specs = read_lines(DATA / f"faults/{target}.jsonl")
    specs += [{key: value for key, value in spec.items() if key != "expect" or "error" in value} for spec in specs]
    cases = report("check", *on(target), spec=specs)["cases"]
    assert [kinds(case)[:1] for case in cases] == [[spec["note"].split(":")[0]] for spec in specs]


@pytest.mark.parametrize("target", ["tfjs", "torch", "jax", "tensorflow", "mlx"])
def test_user_ops(target):
    answers = json.loads((DATA / "user_ops/answers.json").read_text())
    specs = [
        {**spec, "order": 1 + spec["name"].endswith("order2")} for spec in read_lines(DATA / f"user_ops/{target}.jsonl")
    ]
    cases = report("check", *on(f"{target}:{next(DATA.glob(f'user_ops/{target}_ops.*'))}"), spec=specs)["cases"]
    assert {c["name"]: c["verdict"] for c in cases} == {
        s["name"]: "pass" if answers[s["name"]]["right"] else "fail" for s in specs
    }


@pytest.mark.parametrize("target", ["builtin", "numpy", "torch", "jax", "tensorflow", "mlx"])
def test_verdicts(target):
    answers = json.loads((DATA / "verdicts/answers.json").read_text())
    flags = [] if target == "builtin" else on(f"{target}:{DATA}/verdicts/{target}_ops.py")
    for case in report("check", DATA / f"verdicts/{target}.jsonl", *flags, "--seed", 1)["cases"]:
        answer = answers[case["name"]]
        due = ["pass", *["inconclusive"] * answer["may_be_inconclusive"]] if answer["right"] else ["fail"]
        assert case["verdict"] in due, case


@pytest.mark.parametrize("target", ["torch", "jax", "tensorflow", "mlx"])
def test_reports(target, tmp_path, monkeypatch):
    monkeypatch.setenv("GRADCHECK_TORCH_BACKEND", "aot_eager")
    answers = json.loads((DATA / "reports/answers.json").read_text())
    # What `self_twist` shows depends on the processor.
    specs = [spec for spec in read_lines(DATA / f"reports/{target}.jsonl") if spec["op"] != "self_twist"]
    flags = on(f"{target}:{DATA}/reports/{target}_ops.py")
    failed = set()
    runs = 300 if target == "torch" else 60  # The others compile for each new shape.
    for command, more in [("check", ["--ways", "all"]), ("fuzz", ["--runs", runs, "--findings", tmp_path])]:
        if chosen := [spec for spec in specs if answers[spec["name"]]["command"] == command]:
            cases = report(command, *flags, *more, spec=chosen)["cases"]
            failed |= {case["op"] for case in cases if case["verdict"] == "fail"}
    assert failed == {spec["op"] for spec in specs if not answers[spec["name"]]["right"]}


@pytest.mark.parametrize("framework", ["torch", "numpy", "jax"])
def test_narrow_everyday_and_training(framework):
    folders = [DATA / name for name in ("narrow", "everyday", "training")]
    get_their_answers(framework, *(file for folder in folders for file in sorted(folder.glob(f"{framework}_*.py"))))


def score(scorer, file):
    path = os.pathsep.join([str(ROOT / "build"), os.environ["PATH"]])
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "build/python"), "PATH": path, "OMP_NUM_THREADS": "1"}
    return must(interpreter(file.stem.split("_")[0]), DATA.parent / f"tools/score_{scorer}.py", file, env=environment)


@pytest.mark.parametrize("framework", ["torch", "jax", "tensorflow"])
def test_fidelity(framework):
    score("tests", DATA / f"fidelity/{framework}_fidelity.py")


@pytest.mark.parametrize("framework", ["torch", "jax", "tensorflow"])
def test_places(framework):
    score("places", DATA / f"places/{framework}_places.py")


@pytest.mark.parametrize("framework", ["torch", "tensorflow"])
def test_sparse(framework):
    get_their_answers(framework, DATA / f"sparse/{framework}_sparse.py")


@pytest.mark.parametrize("file", ["torch_steps.py", "torch_ranks.py"])
def test_steps(file):
    grades = json.loads(score("steps", DATA / "steps" / file).splitlines()[-1])
    assert grades["ok"] == list(grades["seconds"]) != []


@pytest.mark.parametrize("target", ["tensorflow", "tfjs"])
def test_shell(target):
    cases = report("check", DATA / f"shell/{target}.jsonl", *on(f"{target}:{next(DATA.glob(f'shell/{target}_ops.*'))}"))
    assert [case["verdict"] for case in cases["cases"]] == [
        "fail" if "wrong" in spec["name"] else "pass" for spec in read_lines(DATA / f"shell/{target}.jsonl")
    ]


def test_precision():
    answers = json.loads((DATA / "precision/answers.json").read_text())
    cases = report("check", DATA / "precision/torch.jsonl", *on(f"torch:{DATA}/precision/torch_ops.py"))["cases"]
    assert {c["name"]: c["verdict"] for c in cases} == {n: "pass" if a["right"] else "fail" for n, a in answers.items()}


def test_each_witness_fails_only_with_its_fault(tmp_path):
    for fault in json.loads((DATA / "kernels/answers.json").read_text()):
        if fault["shows"] == "memory":
            continue  # Without a sanitizer, it may not show.
        witness = [DATA / "kernels/witnesses.jsonl", "--case", f"{fault['source'][:-2]}-{fault['fault']}"]
        for number, code in [(0, 0), (fault["fault"], 1)]:
            flags = plugin(tmp_path, f"-DFAULT={number}", DATA / "kernels" / fault["source"], timeout=60)
            assert report("check", *witness, *flags, "--strict")["exit"] == code, fault


@pytest.mark.parametrize(("fault", "verdict"), [(0, "pass"), (1, "fail")])
def test_a_float32_kernel_at_width_768(fault, verdict, tmp_path):
    flags = plugin(tmp_path, f"-DFAULT={fault}", DATA / "kernels/float32_norm.c", timeout=60)
    spec = {**json.loads((DATA / "kernels/float32_norm.json").read_text()), "dims": {"rows": [1, 8], "width": 768}}
    assert {case["verdict"] for case in report("check", *flags, "--runs", 4, spec=spec)["cases"]} == {verdict}


@pytest.mark.parametrize(("file", "code"), [("gather_nd_right.js", 0), ("gather_nd_wrong.js", 1)])
def test_a_registered_gradient(file, code):
    assert report("check", "--op", "gather_nd", *on(f"tfjs:{DATA}/user_ops/{file}"))["exit"] == code


@pytest.mark.parametrize(
    ("target", "share"), [("torch", 0.75), ("jax", 0.75), ("tensorflow", 0.75), ("tfjs", 0.55), ("mlx", 0.55)]
)
def test_frameworks_verify_most_of_the_catalogue(target, share):
    specs, seen = [], {}
    for path in sorted(DATA.glob("golden/*.jsonl")):
        for spec in read_lines(path) if path.stem not in ("errors", "graphs") else []:
            seen[spec["op"]] = seen.get(spec["op"], 0) + 1
            specs += [spec] if seen[spec["op"]] <= 4 else []
    verified = {case["op"] for case in report("check", *on(target), spec=specs)["cases"] if case["verdict"] == "pass"}
    assert len(verified) >= share * len(seen)
