import pytest

from policyloop import ConfigError
from policyloop.robot.config.grid import Variant, expand


def test_every_combination_is_composed_and_the_last_key_varies_fastest():
    variants = expand(["strategy=sync,rtc", "instruction=lift, then drop", "latency_ms=0,50..99", "out=a,b"])
    assert [tuple(variant.values.values()) for variant in variants] == [
        ("sync", "0"),
        ("sync", "50..99"),
        ("rtc", "0"),
        ("rtc", "50..99"),
    ]
    last = variants[-1].config
    assert last.strategy._target_.endswith(".Rtc")
    assert (last.latency_ms, last.instruction, last.out) == ("50..99", "lift, then drop", "a,b")


@pytest.mark.parametrize(
    ("group", "key", "text", "values"),
    [
        ("backend", "cameras", "[front,wrist]", [["front", "wrist"]]),
        ("backend", "cameras", "[front,wrist],[front]", [["front", "wrist"], ["front"]]),
        ("policy", "path", "bob's,'a,b',al's", ["bob's", "a,b", "al's"]),
    ],
)
def test_commas_within_brackets_and_quotes_are_no_sweep(group, key, text, values):
    assert [variant.config[group][key] for variant in expand([f"{group}.{key}={text}"])] == values


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("strategy=rtcc,sync", "With strategy=rtcc: .*Did you mean 'rtc'"),
        ("horizon=4,4", "twice"),
        ("horizon=4,", "empty"),
        ("horizon=4,8 horizon=2", "once"),
        ("workers=1,2", "whole sweep"),
    ],
)
def test_a_bad_sweep_is_refused(keys, words):
    with pytest.raises(ConfigError, match=words):
        expand(keys.split())


def test_different_values_get_different_folders_within_the_sweep():
    texts = ["a/b", "a_b", "a b", "../a", "x" * 300, "x" * 301]
    names = {Variant({"policy.path": text}, None).folder for text in texts}
    assert len(names) == len(texts)
    assert all("/" not in name and len(name) < 120 for name in names)
