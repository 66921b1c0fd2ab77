# The encoder of table 3.2 of Dufumier (2022). Run it on a store of healthy people, such as OpenBHB:
#
#   brainprep pretrain healthy --config thesis-3.2-pretrain.yaml
#
# The thesis trains on all of BHB-10K. Here 2 % are held out, for the age probe.
experiments:
  - name: age-aware
    objective: {name: y-aware, auxiliary: age, sigma: 5, temperature: 0.1}
    features: vbm
    model: densenet121
    split: {scheme: holdout, test: 0.02}
    training: {preset: thesis, epochs: 50, batch_size: 64}
    resources: {gpus: 4, threads: 8, mem_mb: 64000, runtime: 2880}
