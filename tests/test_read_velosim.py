from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import rdata

import flowartist_sc as fa

R_OUTPUT = Path(__file__).parents[2] / "shared" / "data" / "velosim_r_output"
needs_r_output = pytest.mark.skipif(not R_OUTPUT.exists(), reason="no output of the R package at hand")

# Three genes by four cells.
RESULT = {
    "counts_s": np.array([[5, 0, 7, 1], [2, 9, 4, 0], [8, 3, 6, 11]]),
    "counts_u": np.array([[0, 1, 2, 3], [4, 0, 1, 1], [2, 2, 0, 5]]),
    "velocity": np.array([[0.5, -1.25, 3e-5, 2], [1.5, 0, -7.5, 1], [-2.5, 4.75, 1, 0]]),
    "cell_time": np.array([0.25, 1.5, 2.25, 1.75]),
    "backbone": np.array(["3_4", "3_4", "4_1", "4_2"]),
}


def write_like_r(path, values, *, sep=" ", decimal=".", corner=False, header=True, row_names=True, end="\n"):
    def field(value):
        return f'"{value}"' if isinstance(value, str) else str(value).replace(".", decimal)

    rows = values.reshape(len(values), -1).tolist()
    names = ["x"] if values.ndim == 1 else [f"V{i + 1}" for i in range(values.shape[1])]
    lines = [[""] * corner + names] * header + [[str(i)] * row_names + row for i, row in enumerate(rows, start=1)]
    path.write_text("".join(sep.join(map(field, line)) + end for line in lines), newline="")


def save(folder, **style):
    for name, values in RESULT.items():
        write_like_r(folder / f"{name}.csv", values, **style)
    return folder


def assert_is_result(adata):
    for key, name in {"spliced": "counts_s", "unspliced": "counts_u", "true_velocity": "velocity"}.items():
        np.testing.assert_allclose(adata.layers[key], RESULT[name].T, rtol=1e-6)
    np.testing.assert_array_equal(adata.X, RESULT["counts_s"].T)
    np.testing.assert_array_equal(adata.obs["pseudotime"], RESULT["cell_time"])
    assert list(adata.obs["branch"]) == list(RESULT["backbone"])


@pytest.mark.parametrize(
    "style",
    [
        pytest.param({}, id="write.table"),
        pytest.param({"sep": ","}, id="commas"),
        pytest.param({"sep": "\t", "end": "\r\n"}, id="tabs on Windows"),
        pytest.param({"sep": ",", "corner": True}, id="write.csv"),
        pytest.param({"sep": ";", "decimal": ",", "corner": True}, id="write.csv2"),
        pytest.param({"sep": ",", "row_names": False}, id="no row names"),
        pytest.param({"header": False}, id="no column names"),
        pytest.param({"header": False, "row_names": False}, id="no names"),
    ],
)
def test_tables_are_read_however_r_saved_them(style, tmp_path):
    adata = fa.read_velosim(save(tmp_path, **style))
    assert_is_result(adata)
    assert (adata.obs_names[0], adata.var_names[-1]) == ("cell0", "gene2")


def test_rds_is_read_by_name_or_from_its_folder_and_survives_h5ad(tmp_path):
    rdata.write_rds(tmp_path / "run.rds", RESULT)
    assert_is_result(fa.read_velosim(str(tmp_path)))
    fa.read_velosim(tmp_path / "run.rds").write_h5ad(tmp_path / "run.h5ad")
    assert_is_result(ad.read_h5ad(tmp_path / "run.h5ad"))


def test_velocity_and_labels_are_optional(tmp_path):
    (save(tmp_path) / "velocity.csv").unlink()
    (tmp_path / "backbone.csv").unlink()
    adata = fa.read_velosim(tmp_path)
    assert "true_velocity" not in adata.layers
    assert list(adata.obs) == ["pseudotime"]


def test_names_are_kept_and_must_agree(tmp_path):
    save(tmp_path)
    spliced = pd.DataFrame(RESULT["counts_s"], index=["Ins1", "Gcg", "Sst"], columns=list("abcd"))
    spliced.to_csv(tmp_path / "counts_s.csv")
    adata = fa.read_velosim(tmp_path)
    assert_is_result(adata)
    assert (list(adata.var_names), list(adata.obs_names)) == (["Ins1", "Gcg", "Sst"], list("abcd"))
    spliced.sort_index().to_csv(tmp_path / "counts_u.csv")
    with pytest.raises(ValueError, match="name different genes"):
        fa.read_velosim(tmp_path)


# A cycle-tree with two cells per segment, stored as cycle, 5_6, 6_7, 6_8, 7_1, 7_2, 8_3, 8_4.
# As in VeloSim, the labels are depth first and end in a gene number, and 8_3 and 8_4 take their time from 7_2.
MICHUNKELLED = np.array([*np.repeat(["cycle", "5_6", "6_7", "7_1", "7_2", "6_8", "8_3", "8_4"], 2), "1"])
SAVED_TIME = np.array([0.5, 1.5, 2, 3, 3.5, 4.5, 3.25, 4.25, 5, 6, 5.25, 6.25, 6.5, 7.5, 7, 8])


def save_cycle_tree(folder, time):
    counts = np.ones((2, 16))
    rdata.write_rds(
        folder / "run.rds", {"counts_s": counts, "counts_u": counts, "cell_time": time, "backbone": MICHUNKELLED}
    )
    return folder / "run.rds"


def test_labels_and_times_of_a_cycle_tree_are_corrected(tmp_path):
    with pytest.warns(UserWarning, match="Corrected"):
        obs = fa.read_velosim(save_cycle_tree(tmp_path, SAVED_TIME)).obs
    assert list(obs["branch"][::2]) == ["cycle", "5_6", "6_7", "6_8", "7_1", "7_2", "8_3", "8_4"]
    assert list(obs["pseudotime"]) == [*SAVED_TIME[:12], 4.5, 5.5, 5, 6]
    assert list(obs["cell_time"]) == list(SAVED_TIME)


def test_labels_that_fit_no_known_order_are_refused(tmp_path):
    with pytest.raises(ValueError, match="do not fit the cells' times"):
        fa.read_velosim(save_cycle_tree(tmp_path, np.arange(16.0)))


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("counts_s", " 9 ", " NA ", "line 3, field 3 holds 'NA'"),
        ("counts_s", " 11", "", "line 4, field 5 holds nothing"),
        ("counts_s", " 11", " 11 12", "names 4 columns"),
        ("counts_s", '"V1"', 'My run\n"V1"', "no title"),
        ("counts_u", " 4 ", " -4 ", "negative"),
        ("counts_u", '"3" 2 2 0 5\n', "", "has shape"),
        ("counts_u", '"2"', '"3"', "sorted, repeated or deleted"),
        ("counts_u", '"2"', "NA", "row numbers do not run"),
        ("velocity", "-1.25", "-1,25", "holds '-1,25'"),
        ("cell_time", '"4" 1.75\n', "", "has 3 cells"),
        ("backbone", '"4" "4_2"\n', "", "3 branch labels for 4 cells"),
        ("backbone", "4_2", "leaf", "holds 'leaf'"),
    ],
)
def test_a_bad_table_is_named_with_its_fault(name, old, new, cause, tmp_path):
    file = save(tmp_path) / f"{name}.csv"
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(ValueError, match=rf"{name}\.csv.*{cause}"):
        fa.read_velosim(tmp_path)


def test_a_point_that_may_mark_thousands_is_not_guessed_at(tmp_path):
    file = save(tmp_path, sep=";") / "counts_s.csv"
    assert_is_result(fa.read_velosim(tmp_path))
    file.write_text(file.read_text().replace(";11", ";1.105"))
    with pytest.raises(ValueError, match=r"line 4, field 5 holds '1\.105'"):
        fa.read_velosim(tmp_path)


@pytest.mark.parametrize("content", [b"", b"\xff\xfe1\x002\x00"])
@pytest.mark.parametrize("name", ["counts_s.csv", "run.rds"])
def test_an_unreadable_file_is_named(name, content, tmp_path):
    (save(tmp_path) / name).write_bytes(content)
    with pytest.raises(ValueError, match=f"Cannot read .*{name}"):
        fa.read_velosim(tmp_path / name if name == "run.rds" else tmp_path)


def test_row_numbers_are_not_taken_for_times(tmp_path):
    (save(tmp_path) / "cell_time.csv").write_text('"x"\n"1"\n"2"\n"3"\n"4"\n')
    with pytest.raises(ValueError, match="column of times is missing"):
        fa.read_velosim(tmp_path)


def test_cells_as_rows_are_refused(tmp_path):
    save(tmp_path)
    for name in ("counts_s", "counts_u", "velocity"):
        write_like_r(tmp_path / f"{name}.csv", RESULT[name].T)
    with pytest.raises(ValueError, match="Genes must be rows"):
        fa.read_velosim(tmp_path)


def test_wrong_paths_and_contents_are_explained(tmp_path):
    with pytest.raises(FileNotFoundError, match="No such file or folder"):
        fa.read_velosim(tmp_path / "absent")
    with pytest.raises(FileNotFoundError, match="no table counts_s or spliced_counts"):
        fa.read_velosim(tmp_path)
    with pytest.raises(ValueError, match="pass the folder"):
        fa.read_velosim(save(tmp_path) / "counts_s.csv")
    write_like_r(tmp_path / "spliced_counts.txt", RESULT["counts_s"])
    with pytest.raises(ValueError, match="Cannot choose between"):
        fa.read_velosim(tmp_path)
    rdata.write_rds(tmp_path / "other.rds", RESULT["counts_s"])
    with pytest.raises(ValueError, match="not a VeloSim result"):
        fa.read_velosim(tmp_path / "other.rds")
    rdata.write_rds(tmp_path / "other.rds", RESULT | {"velocity": RESULT["velocity"] * np.nan})
    with pytest.raises(ValueError, match=r"`velocity` of .* missing"):
        fa.read_velosim(tmp_path / "other.rds")


@needs_r_output
def test_three_ways_of_saving_one_real_run_agree():
    table, csv, rds = (fa.read_velosim(R_OUTPUT / name) for name in ("tree", "tree_write_csv", "tree/result.rds"))
    assert table.shape == (99, 50)
    np.testing.assert_array_equal(table.X, csv.X)
    pd.testing.assert_frame_equal(csv.obs, rds.obs)
    np.testing.assert_allclose(table.layers["true_velocity"], rds.layers["true_velocity"], rtol=1e-6)


@needs_r_output
@pytest.mark.parametrize("name", ["cycle", "cycle_tree"])
def test_real_folders_with_a_cycle_are_read(name):
    assert fa.read_velosim(R_OUTPUT / name).shape == (100, 50)


@needs_r_output
def test_every_edge_of_a_real_cycle_tree_starts_when_its_parent_ends():
    with pytest.warns(UserWarning, match="Corrected"):
        obs = fa.read_velosim(R_OUTPUT / "cycle_tree" / "result.rds").obs
    time = obs.groupby("branch", observed=True)["pseudotime"]
    parents = {"5_6": "cycle", "6_7": "5_6", "6_8": "5_6", "7_1": "6_7", "7_2": "6_7", "8_3": "6_8", "8_4": "6_8"}
    for edge, parent in parents.items():
        assert 0 < time.first()[edge] - time.last()[parent] < 1
