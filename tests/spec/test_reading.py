import codecs
import json

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from torchgate.errors import FileAccessError, GateError, InvalidFileError
from torchgate.records import Thresholds
from torchgate.spec import json_schema, load_spec
from torchgate.system.text import read_text

FULL = """\
baseline: baseline.csv
devices:
  cpu:
    threads: 2
    backends: [eager, inductor, onnxruntime]
    thresholds: {scale: 0.9, memory: 20%}
  xla:
    python: .venv-xla/bin/python
    backends: [lazy, openxla]
  cuda:
    optional: true
    backends:
      inductor: {}
      tuned: {use: inductor, mode: max-autotune, thresholds: {slowdown: 1%, speedup: 2}}
      legacy: {use: onnxruntime, exporter: torchscript}
      int8: {use: "tools.quantize:convert"}
thresholds:
  speedup: 1.1
  scale: 0.95
  slowdown: 5%
models:
  café:
    factory: models.text:encoder
    params: {width: 4, batch_size: [1, 8]}
    mode: [inference, training]
    dtype: [float32, bfloat16]
    devices: [cpu]
    backends: [inductor]
    checks: [correctness, performance]
    timeout: 60
    memory_limit: 1.5GB
    thresholds: {speedup: 1.3}
    autocast: bfloat16
    training: {steps: 5, loss: "a:b", optimizer: "a:c"}
    dynamic: {batch: {min: 1, max: 8, axes: {ids: 0, "*mask": -2}}}
    tolerance: {float32: 0.001}
    outputs: {logits: {top_k: 5, agreement: 99%}, cache: {ignore: true}}
    stored_outputs: true
    known_failures:
      - {reason: bug, status: timeout, cases: "*=8*", torch: "<3", expires: "2030-01-01"}
  plain:
    factory: models.text:plain
"""


@pytest.fixture
def load(project):
    return lambda text: load_spec(project.write("torchgate.yaml", text))


def with_model(settings):
    return f"models:\n  m:\n    factory: a:b\n    {settings}\n"


def test_settings_multiply_into_cases_with_parameters_sorted_by_name(load):
    ids = [case.id for case in load(FULL).cases]
    assert len(ids) == 8 + 9
    assert ids[0] == "café[batch_size=1,width=4]/cpu/inductor/inference/float32"
    assert ids[-1] == "plain/cuda/int8/inference/default"


def test_the_default_is_inductor_on_one_cpu_thread(load):
    [case] = load(with_model("")).cases
    assert case.id == "m/cpu/inductor/inference/default"
    assert (case.device.threads, case.timeout, case.thresholds) == (1, 600, Thresholds())


def test_thresholds_merge_key_by_key_from_top_to_model(load):
    thresholds = {(c.name, c.backend.name): c.thresholds for c in load(FULL).cases}
    assert thresholds["café", "inductor"] == Thresholds(1.3, 0.9, 0.05, 0.2)
    assert thresholds["plain", "tuned"] == Thresholds(2, 0.95, 0.01, 0.05)


def test_a_known_failure_goes_to_the_cases_that_it_names(load):
    cases = [case for case in load(FULL).cases if case.known_failures]
    assert [case.params["batch_size"] for case in cases] == [8] * 4


def test_null_lifts_a_floor(load):
    spec = load(with_model("thresholds: {speedup: null}") + "thresholds: {speedup: 2}")
    assert spec.cases[0].thresholds.speedup is None


@pytest.mark.parametrize(
    ("written", "values"),
    [
        ("1e-4", [1e-4]),
        ("'1e-4'", ["1e-4"]),
        ("1_000", [1000]),
        ("[[1, 3]]", [[1, 3]]),
        ("[true, null, gelu]", [True, None, "gelu"]),
        ("{a: [1, 2]}", [{"a": [1, 2]}]),
        ("2026-01-02", ["2026-01-02"]),
        ("16:9", ["16:9"]),
    ],
)
def test_parameters_keep_their_types(load, written, values):
    cases = load(with_model(f"params:\n      p: {written}")).cases
    assert repr([case.params["p"] for case in cases]) == repr(values)


@given(st.integers(0, 999))
def test_percentages_and_fractions_agree(tmp_path_factory, thousandths):
    path = tmp_path_factory.getbasetemp() / "shares.yaml"
    shares = f"slowdown: {thousandths / 10}%, memory: {thousandths / 1000}"
    path.write_text(with_model(f"thresholds: {{{shares}}}"))
    thresholds = load_spec(path).cases[0].thresholds
    assert thresholds.slowdown == thresholds.memory


def test_anchors_and_merge_keys(load):
    spec = load("""
        models:
          a: &a {factory: "m:a", timeout: 5, dtype: float16}
          b: &b {factory: "m:b", timeout: 6, mode: training}
          c: {dtype: bfloat16, <<: [*a, *b]}
    """)
    case = spec.cases[2]
    assert (case.id, case.factory, case.timeout) == ("c/cpu/inductor/training/bfloat16", "m:a", 5)


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
        (codecs.BOM_UTF32_LE, "utf-32-le"),
        (b"", "cp1252"),
    ],
)
def test_a_spec_saved_on_windows_reads_the_same(project, load, mark, encoding):
    path = project.folder / "windows.yaml"
    path.write_bytes(mark + FULL.replace("\n", "\r\n").encode(encoding))
    assert load_spec(path).cases == load(FULL).cases
    assert ("is not UTF-8" in str(load_spec(path).notes)) == (encoding != "utf-8")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["°", "£5", "café", "name\n€\n", "a,1\n" * 600 + "Müller,2\n"])
def test_text_is_read_rightly_however_little_of_it_shows_its_encoding(tmp_path, text, encoding):
    path = tmp_path / "file"
    path.write_bytes(text.encode(encoding))
    assert read_text(path, 2**20).content == text


def test_utf_16_without_a_byte_order_mark_is_refused(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(FULL.encode("utf-16-le"))
    with pytest.raises(FileAccessError, match="Save it as UTF-8"):
        read_text(path, 2**20)


def test_no_break_spaces_are_spaces(load):
    assert load(FULL.replace(" ", "\N{NO-BREAK SPACE}")) == load(FULL)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("dtpye: float32", "unknown key `dtpye`. Did you mean `dtype`?"),
        ("factory: c:d", "duplicate key `factory`, also on line 3"),
        ("dtype: flaot32", "Did you mean `float32`?"),
        ("dtype: []", "not an empty list"),
        ("mode: [training, training]", "listed twice"),
        ("timeout: soon", "must be a number above 0, not `soon`"),
        ("timeout: true", "must be a number above 0"),
        ("timeout: 0", "must be a number above 0"),
        ("timeout:", "not empty"),
        ("timeout: 1e999", "not a finite number"),
        ("thresholds: {slowdown: 5}", "`5` is ambiguous. Write `5%` or `0.05`."),
        ("thresholds: {slowdown: -5%}", "must be a share"),
        ("thresholds: {speedup: .nan}", "not a finite number"),
        ("thresholds: 1.2", "must be a mapping"),
        ("memory_limit: 4", "a size such as"),
        ("skip: true", "must be a reason"),
        ("devices: [cuda]", "`cuda` is not among the devices of this spec"),
        ("backends: [inducter]", "Did you mean `inductor`?"),
        ("params: {a: []}", "an empty list gives no cases"),
        ("params: {a: [1, '1']}", "two cases have the id `m[a=1]"),
        ("params: {a: no}", "Write `false`, or quote it"),
        ("params: {a: 010}", "Drop the leading zero"),
        ("params: {a-b: 1}", "not a Python name"),
        ("params: {a: !env HOME}", "tags such as `!env`"),
        ("tolerance: {flaot32: 1}", "Did you mean `float32`?"),
        ("outputs: {a: {cosine: 0.9, ignore: true}}", "exclude each other"),
        ("outputs: {a: {agreement: 0.9}}", "is about `top_k`"),
        ("outputs: {a: {cosine: 99}}", "ambiguous"),
        ("dynamic: {n: {min: 4, max: 2, axes: {x: 0}}}", "not above `min`"),
        ("samples: data.pkl", "a .pt, .pth, .npz or .safetensors file"),
        ("samples: data.pt", "there is no file `data.pt`"),
        ("training: {loss: 'l.py:f'}", "there is no file `l.py`"),
        ("stored_outputs: true", "Add `baseline"),
        ("known_failures: {reason: a}", "`status` is missing"),
        ("known_failures: [{reason: a, status: OOM, expires: 1/2/30}]", "a date such as"),
        ("known_failures: [{reason: a, status: OOM, torch: 2.13}]", "a range such as"),
        ("known_failures: [{reason: a, status: OOM, cases: x}]", "matches none"),
        ("<<: 3", "merges mappings"),
        ("\ttimeout: 1", "Indent with spaces"),
    ],
)
def test_a_fault_names_its_line_and_cause(load, settings, cause):
    with pytest.raises(InvalidFileError) as caught:
        load(with_model(settings))
    [fault] = caught.value.faults
    assert cause in fault.cause
    assert "torchgate.yaml:4: " in str(caught.value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# nothing\n", "the spec is empty"),
        ("- a\n", "the spec must be a mapping, not a list"),
        ("models: {}", "not an empty mapping"),
        ("models: {m: }", "`factory` is missing"),
        ("models: {m: {factory: m.py}}", "must be file.py:function"),
        ("models: {m: {factory: 'm.py:f'}}", "there is no file `m.py`"),
        ("version: 3\n" + with_model(""), "Upgrade torchgate"),
        (with_model("") + "devices: {gpu: }", "`gpu` is not valid"),
        (with_model("") + "devices: {cpu: {backends: {fast: }}}", "has no `use` key"),
        (with_model("") + "devices: {cpu: {backends: {eager: {mode: default}}}}", "not apply"),
        (with_model("params: &a {x: *a}"), "an alias contains itself"),
        ("a: " + "[" * 5000, "too large or deep"),
        (with_model("") + "---\nversion: 1", "a single document"),
    ],
)
def test_faults_in_the_whole(load, text, cause):
    with pytest.raises(InvalidFileError) as caught:
        load(text)
    assert cause in str(caught.value)


def test_all_faults_are_listed_at_once(load):
    with pytest.raises(InvalidFileError) as caught:
        load(with_model("timeout: x\n    colour: red\n    backends: lazy") + "basline: b.csv")
    assert [fault.line for fault in caught.value.faults] == [4, 5, 6, 7]


@given(st.data())
def test_a_damaged_spec_gives_only_our_own_errors(tmp_path_factory, data):
    start = data.draw(st.integers(0, len(FULL)))
    end = start + data.draw(st.integers(0, 30))
    pieces = st.sampled_from([*"[]{}:,&*!|>#'\"%-? \n\x00é1", "<<: ", "null", "&a ", "*a"])
    path = tmp_path_factory.getbasetemp() / "damaged.yaml"
    path.write_text(FULL[:start] + "".join(data.draw(st.lists(pieces, max_size=5))) + FULL[end:])
    try:
        assert load_spec(path).cases
    except GateError as error:
        assert str(error).startswith(str(path))


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [("plain", 9), ("pla", 0), ("caf?", 8), ("*[batch_size=8,*", 4), ("[cp]*", 0), ("*/xla/*", 2)],
)
def test_only_stars_and_question_marks_are_wildcards(load, pattern, expected):
    assert len(load(FULL).select((pattern,))) == expected


def test_the_digest_follows_meaning_not_text(load):
    digest = load(FULL).digest
    assert load("# note\n" + FULL.replace("slowdown: 5%", "slowdown: 0.05")).digest == digest
    assert load(FULL.replace("text:plain", "text:other")).digest != digest


def test_the_schema_agrees_with_the_reader():
    validator = jsonschema.Draft7Validator(json.loads(json.dumps(json_schema())))
    validator.check_schema(validator.schema)
    validator.validate(yaml.safe_load(FULL))
    for old, new in [("timeout", "timeuot"), ("5%", "5"), ("bfloat16", "int4"), ("xla:", "tpu:")]:
        assert not validator.is_valid(yaml.safe_load(FULL.replace(old, new)))


def test_a_no_break_space_in_quotes_stays(project):
    text = "models:\n~~m:~{factory: 'a:b', params: {text: \"1~km\"}}"
    [case] = load_spec(project.write("spec.yaml", text.replace("~", "\xa0"))).cases
    assert case.params == {"text": "1\xa0km"}


@pytest.mark.parametrize(
    ("keys", "need"),
    [
        ("checks: correctness, thresholds: {latency_ms: 5}", "`performance` among the `checks`"),
        ("backends: eager, thresholds: {speedup: 1.1}", "a backend other than `eager`"),
        ("backends: aotinductor, thresholds: {memory_budget: 1GB}", "whose memory torch can see"),
        ("thresholds: {percentile: 95}", "`latency_ms`"),
        ("training: {steps: 2}", "`mode: training`"),
        ("generation: {new_tokens: 2}", "`mode: generation`"),
        ("dtype: float32, tolerance: {bfloat16: 0.1}", "one of its dtypes"),
        ("checks: performance, stored_outputs: true", "`correctness` among the `checks`"),
    ],
)
def test_a_key_that_applies_to_no_case_is_missing_evidence(project, keys, need):
    text = "baseline: b.csv\ndevices: {cpu: {backends: [eager, aotinductor]}}\n"
    text += f"models: {{m: {{factory: 'a:b', {keys}}}}}\n"
    [gap] = load_spec(project.write("spec.yaml", text)).gaps
    assert "spec.yaml:3: " in gap.cause and "applies to no case" in gap.cause and need in gap.cause


@pytest.mark.parametrize("version", [1, 2])
def test_each_version_means_the_same_as_none(load, version):
    assert load(f"version: {version}\n{FULL}") == load(f"# no version\n{FULL}")
