# Table 4.6 of Dufumier (2022): age prediction with site removal, on OpenBHB's VBM maps.
#
#   brainprep compare openbhb --config thesis-4.6.yaml
#
# The store needs OpenBHB's columns `split` and `siteXacq`. The thesis scored on the challenge's private
# tests, so figures on the public ones will differ. ComBat here also transforms the internal test, which
# the thesis left as it was, and keeps no covariate: age would be written into the test scans.
# The last row is the debiasing that the thesis proposes and does not measure.
experiments:
  - name: l1-densenet121
    model: densenet121
    <<: &openbhb
      features: vbm
      site_column: siteXacq
      split: {scheme: column, column: split}
      training: {preset: thesis, batch_size: 32}
      seeds: [0, 1, 2]
      probes: true
      resources: {gpus: 2, threads: 8, mem_mb: 64000, runtime: 2880}
  - {name: l1-resnet18, <<: *openbhb, model: resnet18}
  - {name: l1-alexnet, <<: *openbhb, model: alexnet}

  - {name: combat-densenet121, <<: [*openbhb, &combat {harmonise: combat}], model: densenet121}
  - {name: combat-resnet18, <<: [*openbhb, *combat], model: resnet18}
  - {name: combat-alexnet, <<: [*openbhb, *combat], model: alexnet}

  - name: y-aware-resnet18
    <<: *openbhb
    model: resnet18
    objective: y-aware
    training: &long {preset: thesis, epochs: 1000, batch_size: 64}
  - name: y-aware-debiased-resnet18
    <<: *openbhb
    model: resnet18
    objective: {name: y-aware, debias: 1}
    training: *long
