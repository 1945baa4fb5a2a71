import pandas as pd
import pytest

from gpupca.decomposition import labels_of
from gpupca.io.genes import classes
from gpupca.io.genes.names import with_symbols


def chosen(function, names, **columns):
    genes = pd.DataFrame(columns, index=names)
    return genes.index[function(genes)].tolist()


def test_mitochondrial_genes_go_by_the_names_of_many_species():
    wanted = ["MT-CO1", "mt-Nd1", "Mt-cyb", "mt:CoI", "MT.ND4L", "GRCh38_MT-ND1", "mm10___mt-Co1", "nduo-1"]
    wanted += ["GRCh38-MT-CO1", "mm10---mt-Co1"]
    wanted += ["ATMG00010", "Q0045", "ENSG00000198804.2", "ENSMUSG00000064341", "ENSG00000000001|MT-TF"]
    others = ["MT1A", "MTOR", "MTND1P23", "MTRNR2L8", "COX2", "DNMT-1", "MT.1", "ENSG00000198805"]
    assert chosen(classes.mitochondrial, others + wanted) == wanted


def test_unprefixed_mitochondrial_symbols_count_only_together():
    ncbi = ["ND1", "ND2", "COX1", "COX2", "CYTB"]
    assert chosen(classes.mitochondrial, ["ACTB", *ncbi]) == ncbi
    chicken = ["ND1", "MT-ND2", "MT-CO1", "COII", "ATP8", "ATP6", "COX3", "ND3", "ND4L", "CYTB"]
    assert chosen(classes.mitochondrial, ["ACTB", *chicken]) == chicken
    assert chosen(classes.mitochondrial, ["IL6", "COX1", "COX2"]) == []


def test_ribosomal_genes_leave_out_kinases_and_pseudogenes():
    wanted = ["RPS6", "Rpl13a", "RPLP0", "RPSA", "RPS4Y1", "RPL36AL", "RPL22L1", "RpL32", "rps-0"]
    others = ["RPS6KA1", "RPS19BP1", "RPL13AP5", "MRPL3", "RPA1"]
    assert chosen(classes.ribosomal, others + wanted) == wanted
    assert chosen(classes.ribosomal, ["a", "b"], Symbol=["RPL3", None]) == ["a"]


@pytest.mark.parametrize(
    ("title", "places"),
    [
        ("chromosome", ["1", "X", "Y", "MT", None]),
        ("Chr", ["chr1;chr1", "chrX;chrY", "chrY;chrY", "chrM", ""]),
        ("Chromosome/scaffold name", ["1", "X", "Y", "mitochondrion_genome", ""]),
        ("Chromosomal Location", ["chr1p36.1", "Xq13.2", "chrYq11", "mitochondria", ""]),
        ("seqnames", ["1", "NC_000023.11", "NC_000024.10", "NC_012920.1", ""]),
    ],
)
def test_chromosomes_are_read_as_people_write_them(title, places):
    names, columns = list("abcde"), {title: places}
    assert classes.chromosomes(pd.DataFrame(columns)).tolist() == ["1", "X", "Y", "MT", ""]
    assert chosen(classes.mitochondrial, names, **columns) == ["d"]
    assert chosen(classes.y_linked, names, **columns) == ["c"]
    assert classes.chromosomes(pd.DataFrame(columns, names))[1:3].tolist() == ["X", "Y"]


def test_sex_genes_of_other_species():
    assert chosen(classes.w_linked, list("abc"), chromosome=["Z", "W", "4"]) == ["b"]
    assert chosen(classes.y_linked, list("abc"), chromosome=["chrIX", "chrX", "chrXI"]) == []
    names = ["Xist", "Ddx3y", "ENSG00000129824.15", "DDX3X"]
    assert chosen(classes.xist, names) == ["Xist"]
    assert chosen(classes.y_linked, names) == names[1:3]


def test_labels_are_symbols_where_there_are_any():
    genes = pd.DataFrame({"Symbol": ["x", "y", "z"], "gene_name": [" TP53", None, ""]}, index=[1, 2, 3])
    assert labels_of(with_symbols(genes)).tolist() == ["TP53", "2", "3"]
