# Table 3.2 of Dufumier (2022): transfer and deep ensembles against linear models, on three disorders.
#
#   brainprep pretrain healthy --config thesis-3.2-pretrain.yaml
#   brainprep compare clinical --config thesis-3.2.yaml
#
# The clinical store needs `diagnosis` (control, scz, bd, asd) and, for each task, a column of roles:
# train, validation, internal_test, external_test, or empty. Delete the tasks that you have no data for,
# but for the first, which defines the methods. The elastic net runs at 3 mm, to fit in memory.
experiments:
  - name: scz-baseline
    <<:
      - &scz
        target: diagnosis
        only: {diagnosis: [control, scz]}
        split: {scheme: column, column: split_scz, unseen_by: &encoder ./healthy/models/age-aware}
        seeds: [0, 1, 2]
      - &densenet
        features: vbm
        model: densenet121
        training: {preset: thesis, batch_size: 32}
        resources: {gpus: 1, threads: 8, mem_mb: 32000}
  - {name: scz-ensemble, <<: [*scz, *densenet], members: 3}
  - {name: scz-transfer, <<: [*scz, *densenet], init: *encoder}
  - {name: scz-transfer-ensemble, <<: [*scz, *densenet], init: *encoder, members: 3}
  - {name: scz-svm, <<: *scz, model: svm}
  - {name: scz-logistic, <<: *scz, model: logistic}
  - {name: scz-elastic-net, <<: *scz, model: elastic-net, inputs: {voxel_mm: 3}}

  - name: bd-baseline
    <<:
      - &bd
        target: diagnosis
        only: {diagnosis: [control, bd]}
        split: {scheme: column, column: split_bd, unseen_by: *encoder}
        seeds: [0, 1, 2]
      - *densenet
  - {name: bd-ensemble, <<: [*bd, *densenet], members: 3}
  - {name: bd-transfer, <<: [*bd, *densenet], init: *encoder}
  - {name: bd-transfer-ensemble, <<: [*bd, *densenet], init: *encoder, members: 3}
  - {name: bd-svm, <<: *bd, model: svm}
  - {name: bd-logistic, <<: *bd, model: logistic}
  - {name: bd-elastic-net, <<: *bd, model: elastic-net, inputs: {voxel_mm: 3}}

  - name: asd-baseline
    <<:
      - &asd
        target: diagnosis
        only: {diagnosis: [control, asd]}
        split: {scheme: column, column: split_asd, unseen_by: *encoder}
        seeds: [0, 1, 2]
      - *densenet
  - {name: asd-ensemble, <<: [*asd, *densenet], members: 3}
  - {name: asd-transfer, <<: [*asd, *densenet], init: *encoder}
  - {name: asd-transfer-ensemble, <<: [*asd, *densenet], init: *encoder, members: 3}
  - {name: asd-svm, <<: *asd, model: svm}
  - {name: asd-logistic, <<: *asd, model: logistic}
  - {name: asd-elastic-net, <<: *asd, model: elastic-net, inputs: {voxel_mm: 3}}
