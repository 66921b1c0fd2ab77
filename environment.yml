# From a clone:  conda env create -f environment.yml
name: brainprep
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pip:
      - --constraint requirements.lock
      - .
