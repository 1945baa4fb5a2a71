schema_version: 1

context:
  version: "0.3.0"
  python_min: "3.14"

package:
  name: gpupca
  version: ${{ version }}

source:
  path: ..

build:
  number: 0
  noarch: python
  script:
    # conda-forge's python-isal tells pip that its version is 0.0.0, so only conda can hold it to the floor.
    - sed -i.old 's/"isal>=[0-9.]*"/"isal"/' pyproject.toml
    - ${{ PYTHON }} -m pip install . -vv --no-deps --no-build-isolation
  python:
    entry_points:
      - gpupca = gpupca.cli:main

requirements:
  host:
    - python ${{ python_min }}.*
    - hatchling >=1.27
    - pip
  run:
    - python >=${{ python_min }}
    - anndata >=0.12.14,<0.15
    - array-api-compat >=1.12
    - click >=8.2
    - h5py >=3.15
    - python-isal >=1.8
    - jinja2 >=3.1
    - llvmlite >=0.46,<0.51
    - matplotlib-base >=3.10.5
    - numba >=0.63,<0.69
    - numpy >=2.3.2
    - openpyxl >=3.1
    - pandas >=2.3.3
    - plotly >=6.3,<8
    - psutil >=6.0
    - pyarrow >=22.0
    - scipy >=1.16.1
    - threadpoolctl >=3.5
    - tqdm >=4.66
    - zarr >=3.1.4
  run_constraints:
    - cupy >=14.1,<15
    - distributed >=2025.1
    - rdata >=1.0,<2
    - scikit-learn >=1.7.2

# rattler-build runs each in a new environment that holds only the package and what it requires.
tests:
  - python:
      imports:
        - gpupca
        - gpupca.pp
      pip_check: true
      python_version:
        - ${{ python_min }}.*
        - "*"
  - script:
      - gpupca info
      - gpupca demo

about:
  summary: Exact PCA and sample QC for gene-expression matrices of any size, on a GPU or a CPU
  license: MIT
  license_file: LICENSE
