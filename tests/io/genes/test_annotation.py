import gzip

import numpy as np
import pandas as pd
import pytest

import gpupca
from gpupca import InputError
from gpupca.io.genes import classes

IDS = [f"ENSG{number:011}" for number in (1, 2, 3)]
SYMBOLS, PLACES = ["TP53", "XIST", "MT-CO1"], ["17", "X", "MT"]
GENES = list(zip(IDS, SYMBOLS, PLACES, strict=True))
PROBES = ["1007_s_at", "1053_at", "117_at"]


def genes_of(names, annotation, **options):
    values = pd.DataFrame(np.random.default_rng(0).normal(size=(5, len(names))), columns=names)
    return gpupca.pca(values, annotation=annotation, **options).genes


def line(chromosome, feature, attributes):
    return f"{chromosome}\tsource\t{feature}\t1\t90\t.\t+\t.\t{attributes}\n"


def gtf(template, features=("gene", "transcript", "exon", "exon"), prefix=""):
    return "##description: a test\n#!genome-build 38\n" + "".join(
        line(prefix + place, feature, template.format(id=gene, symbol=symbol, n=gene[-1]))
        for gene, symbol, place in GENES
        for feature in features
    )


GENCODE = gtf(
    'gene_id "{id}.7"; transcript_id "T{n}"; gene_type "coding"; gene_name "{symbol}";', prefix="chr"
)
FILES = {
    "gencode": GENCODE,
    "windows": GENCODE.replace("\n", "\r\n") + "\r\n",
    "ensembl": gtf('gene_id "{id}"; gene_version "3"; gene_name "{symbol}"; gene_biotype "coding";'),
    "old ensembl": gtf(' gene_id "{id}"; gene_name "{symbol}";', ["exon", "CDS"]),
    "exons only": gtf('havana_gene_id "x"; gene_name "{symbol}"; gene_id "{id}"', ["exon"]),
    "gff3": gtf("ID=gene:{id};Name={symbol};biotype=coding;gene_id={id}", ["gene"]) + "###\n",
    "biomart": "Gene stable ID,Transcript stable ID,Gene name,Chromosome/scaffold name,Gene type\n"
    + f"{IDS[0]},T0,TP53,HG1_PATCH,coding\n"
    + "".join(f"{gene},T{n},{symbol},{place},coding\n" for gene, symbol, place in GENES for n in (1, 2)),
    "biomaRt in R": '"","hgnc_symbol","chromosome_name","ensembl_gene_id"\n'
    + "".join(f'"{gene[-1]}","{symbol}","{place}","{gene}"\n' for gene, symbol, place in GENES),
    "with a title": "Genes of the study\n\nid;Symbol;Chr\n" + "".join(";".join(row) + "\n" for row in GENES),
}


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize("ending", ["", ".12", ".12_NAME"])
def test_symbols_and_chromosomes_come_from_the_usual_files(tmp_path, kind, ending):
    (path := tmp_path / "genes.gz").write_bytes(gzip.compress(FILES[kind].encode()))
    genes = genes_of([name + ending for name in [*IDS[::-1], "ENSG00000000009"]], path)
    assert genes["gene_name"].tolist() == [*SYMBOLS[::-1], ""]
    assert genes["chromosome"].tolist() == [*PLACES[::-1], ""]


def test_a_gtf_is_read_across_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr("gpupca.io.genes.annotation._PIECE_BYTES", 130)
    (path := tmp_path / "a.gtf").write_text("#" * 120 + "\n" + GENCODE)
    assert genes_of(IDS, path)["biotype"].tolist() == ["coding"] * 3


def test_a_gtf_also_knows_symbols_transcripts_and_entrez_ids(tmp_path):
    (path := tmp_path / "a.gtf").write_text(GENCODE)
    assert genes_of(SYMBOLS, path)["chromosome"].tolist() == PLACES
    assert genes_of(["T1", "T2", "T3"], path)["gene_name"].tolist() == SYMBOLS
    attributes = 'gene_id "{0}"; transcript_id ""; db_xref "GeneID:{1}"; note "a; b"; gene "{0}";'
    path.write_text(
        line("NC_000024.10", "gene", attributes.format("ZFY", 7544))
        + line("NC_012920.1", "gene", attributes.format("ND1", 4535))
    )
    genes = genes_of([4535, 7544], path)
    assert genes["gene_name"].tolist() == ["ND1", "ZFY"]
    assert classes.mitochondrial(genes).tolist() == [True, False]
    assert classes.y_linked(genes).tolist() == [False, True]


ARRAYS = {
    "netaffx": "#%netaffx-annotation-date=2016\n"
    * 60
    + '"Probe Set ID","Gene Title","Gene Symbol","Chromosomal Location"\n'
    '"1007_s_at","a, b","DDR1 /// MIR4640","chr6p21.3"\n'
    '"1053_at","---","---","---"\n"117_at","c","XIST","chrXq13"\n',
    "geo": "^Annotation\n!Annotation_date = 2016\n#ID = ID from the table\n#GENE_NAME = \n"
    "!platform_table_begin\nID\tGENE_NAME\tGENE_SYMBOL\tChromosome location\n"
    "1007_s_at\tdiscoidin\tDDR1///MIR4640\t6p21.3\n"
    "1053_at\t\t\n117_at\tinactive\tXIST\tXq13\n!platform_table_end\n",
    "gene arrays": "ID\tgene_assignment\n"
    "1007_s_at\tNM_1 // DDR1 // x // 6p21 // 780 /// NM_2 // B // y // 1q // 2\n"
    "1053_at\t---\n117_at\tNR_1 // XIST // z // Xq13 // 7503\n",
}


@pytest.mark.parametrize("kind", ARRAYS)
def test_probes_take_their_first_gene(tmp_path, kind):
    (path := tmp_path / "array.txt").write_text(ARRAYS[kind])
    genes = genes_of(PROBES, path)
    assert genes["gene_name"].tolist() == ["DDR1", "", "XIST"]
    assert genes["chromosome"].tolist() == ["6", "", "X"]


def test_workbooks_frames_and_tables_without_titles(tmp_path):
    table = pd.DataFrame({"Start": [30, 20, 10], "Entrez": [10.0, 20.0, 30.0], "Symbol": SYMBOLS})
    table.to_excel(tmp_path / "a.xlsx", index=False)
    (tmp_path / "features.tsv").write_text("".join(f"{g}\t{s}\tGene Expression\n" for g, s, _ in GENES))
    for names, annotation in [
        ([10, 20, 30], tmp_path / "a.xlsx"),
        ([10, 20, 30], table),
        (IDS, table.set_axis(IDS)),
        (IDS, tmp_path / "features.tsv"),
    ]:
        assert genes_of(names, annotation)["gene_name"].tolist() == SYMBOLS


def test_symbols_serve_every_option_and_are_saved(tmp_path):
    annotation = pd.DataFrame({"id": IDS, "symbol": SYMBOLS})
    assert genes_of(IDS, annotation, genes=["XIST", "TP53"]).index.tolist() == IDS[:2]
    assert genes_of(IDS, annotation, exclude_genes="MT-*").index.tolist() == IDS[:2]
    by_id = pd.DataFrame(np.random.default_rng(0).normal(size=(5, 3)), columns=IDS)
    by_symbol = by_id.set_axis(SYMBOLS, axis=1)
    gpupca.pca(by_id, annotation=annotation).save(tmp_path / "pca.h5ad")
    result = gpupca.load(tmp_path / "pca.h5ad")
    assert result.gene_labels.tolist() == SYMBOLS
    np.testing.assert_allclose(result.transform(by_symbol.iloc[:, ::-1]), result.scores, atol=1e-9)
    placed = gpupca.pca(by_symbol).transform(by_id.iloc[:, ::-1], annotation=annotation)
    np.testing.assert_allclose(placed, result.scores, atol=1e-9)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GENCODE.replace("ENSG", "ENSMUSG"), "does not name the genes.*same species"),
        (GENCODE + "chr1\tsource\tge", "line without a GTF's 9 fields"),
        (line("1", "gene", "ID=gene-A"), "attribute gene_id"),
        ("id,length\n" + "".join(f"{gene},5\n" for gene in IDS), "gives no symbols"),
        ("id,symbol\n", "lists no genes"),
        ("#ID = a note\n", "is empty"),
    ],
)
def test_a_wrong_annotation_is_refused(tmp_path, text, message):
    (path := tmp_path / "a.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        genes_of(IDS, path)


@pytest.mark.parametrize(("chromosome", "bearer"), [("chrY", "male"), ("W", "female")])
def test_an_annotation_gives_the_sex_genes_of_any_species(chromosome, bearer):
    rng, sex = np.random.default_rng(0), np.array(["female", "male"] * 6)
    counts = pd.DataFrame(rng.poisson(rng.lognormal(5, 1, 600) * rng.lognormal(0, 0.2, (12, 600))))
    counts.iloc[sex != bearer, :6] = 0
    counts.iloc[:, 6:20] = 0  # as the genes of the testis are elsewhere
    counts = counts.add_prefix("LOC").add_prefix("s", axis=0)
    annotation = pd.DataFrame({"id": counts.columns, "chromosome": [chromosome] * 20 + ["1"] * 580})
    sheet = pd.DataFrame({"sample": counts.index, "sex": ["male", *sex[1:]]})
    findings = gpupca.qc(counts, sample_sheet=sheet, annotation=annotation).findings
    assert [found.samples for found in findings if found.kind == "sex_mismatch"] == [("s0",)]


def test_cell_rangers_features_name_a_matrix_of_symbols(tmp_path):
    (tmp_path / "features.tsv").write_text(
        "".join(f"{gene}\t{symbol}\tGene Expression\n" for gene, symbol, _ in GENES)
    )
    assert genes_of(SYMBOLS, tmp_path / "features.tsv")["gene_name"].tolist() == SYMBOLS


def test_a_quoted_name_may_hold_a_semicolon(tmp_path):
    (tmp_path / "genes.gtf").write_text(gtf('gene_id "{id}"; gene_name "PIP{n};1"; gene_biotype "coding";'))
    assert genes_of(IDS, tmp_path / "genes.gtf")["gene_name"].tolist() == ["PIP1;1", "PIP2;1", "PIP3;1"]
