import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpupca.report.wording import short_names


@pytest.mark.parametrize(
    ("pattern", "parts", "expected"),
    [
        ("PRJ2024_Liver_{}_S1_L001_R1_001_trimmed", ["ko_1", "ko_2", "wt_1"], "…{}…"),
        ("{}_PRJ2024_Liver_S1_L001_R1_001_trimmed", ["ko", "wt"], "{}…"),
        ("CD4-positive, alpha-beta memory T cell, {}", ["resting", "activated"], "…{}"),
        ("mouse_{}", ["1", "2"], "mouse_{}"),
    ],
)
def test_the_part_that_differs_is_kept(pattern, parts, expected):
    assert short_names(map(pattern.format, parts)) == [expected.format(part) for part in parts]


def test_one_odd_name_does_not_spoil_the_others():
    names = [f"PRJ2024_Liver_batch_seven_mouse{number}_L001_R1_001_trimmed" for number in range(4)]
    *labels, odd = short_names([*names, "blank"])
    assert odd == "blank"
    assert all(f"mouse{number}" in label and len(label) <= 28 for number, label in enumerate(labels))


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.sampled_from(["a", "liver", "x" * 20, "_", "-", "…", " ", "12"])).map("".join)))
def test_different_names_stay_different(names):
    labels = short_names(names, 16)
    assert len(set(labels)) == len(set(names)) == len(set(zip(names, labels, strict=True)))
