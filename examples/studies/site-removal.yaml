# Age from a table of regions, with and without site removal. Name your own test sites, then:
#
#   brainprep compare OUTPUT --config site-removal.yaml
#
# These are the settings of `python -m benchmarks.pretrain_sites`. Much of the site leaves with the narrow
# last layer alone, so `l1-narrow` shows what the objective adds.
experiments:
  - name: l1
    <<: &shared
      features: regions
      model: mlp
      inputs: {tiv: raw}
      split: {scheme: holdout, test: 0.25, external_sites: [site-a, site-b]}
      training: &training {epochs: 60, batch_size: 64, precision: float32}
      inner_folds: 3
      seeds: [0, 1, 2, 3, 4]
      probes: true
  - {name: combat, <<: *shared, harmonise: combat}
  - {name: y-aware, <<: *shared, objective: y-aware}
  - name: l1-narrow
    <<:
      - &narrow
        hidden: [256, 128, 4]
        training: {<<: *training, learning_rate: 0.003, weight_decay: 1}
      - *shared
  - {name: y-aware-narrow, <<: [*narrow, *shared], objective: y-aware}
  - {name: y-aware-debiased, <<: [*narrow, *shared], objective: {name: y-aware, debias: 1}}
