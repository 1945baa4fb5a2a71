package:
  name: gpupca
  version: 0.1.0

source:
  path: ..

build:
  noarch: python
  script: python -m pip install --no-deps --no-build-isolation .
  python:
    entry_points:
      - gpupca = gpupca.cli:main

requirements:
  host:
    - python 3.11.*
    - hatchling >=1.27
    - pip
  run:
    - python >=3.11
    - anndata >=0.12.14
    - array-api-compat >=1.12
    - click >=8.2
    - h5py >=3.11
    - python-isal >=1.6
    - jinja2 >=3.1
    - llvmlite >=0.43
    - matplotlib-base >=3.10
    - numba >=0.60
    - numpy >=2.0
    - openpyxl >=3.1
    - pandas >=2.2.2
    - plotly >=6.0
    - psutil >=6.0
    - pyarrow >=16.1
    - scipy >=1.15
    - threadpoolctl >=3.5
    - tqdm >=4.66
    - zarr >=3.1.4
  run_constraints:
    - cupy >=14.1
    - distributed >=2025.1

# rattler-build runs this in a new environment that holds only the package and what it requires.
tests:
  - script:
      - gpupca info
      - gpupca demo

about:
  summary: Exact PCA and sample QC for gene-expression matrices of any size, on a GPU or a CPU
  license: MIT
  license_file: LICENSE
