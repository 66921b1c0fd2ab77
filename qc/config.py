"""QC thresholds. docs/qc.md says where each default comes from."""

from pydantic import BaseModel, ConfigDict


class QCConfig(BaseModel):
    """A scan passes when each metric is above its `min_` and below its `max_`. None turns a rule off."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    # Dufumier (2022), section 4.2.2.
    min_quasiraw_corr: float | None = 0.5
    max_ncr: float | None = 4.0
    max_iqr: float | None = 4.0
    min_euler: float | None = -217.0

    # Calibrated here.
    min_vbm_corr: float | None = 0.3
    min_surface_corr: float | None = 0.3
    min_quasiraw_template_corr: float | None = 0.6
    min_vbm_template_corr: float | None = 0.2
    min_surface_template_corr: float | None = 0.6
    min_t1_contrast: float | None = 0.09
    max_cut_area_cm2: float | None = 14.0
    max_ghosting: float | None = 0.07
    max_air_signal: float | None = 0.08
    min_edge_clarity: float | None = 2.8
    max_missing_brain: float | None = 0.05
    max_excess_brain: float | None = 0.03
    max_rotation_degrees: float | None = 60.0
    max_stretch_ratio: float | None = 1.4
    max_icr: float | None = None
    max_brain_to_etiv: float | None = None
    min_tiv: float | None = 800.0
    max_tiv: float | None = 2400.0
    min_gm_fraction: float | None = 0.2
    max_gm_fraction: float | None = 0.65
    min_wm_fraction: float | None = 0.18
    max_wm_fraction: float | None = 0.55
    max_folded_fraction: float | None = 0.001
    max_site_outlier: float | None = 5.0
    max_clipped_fraction: float | None = 0.02
    max_wrapped_fraction: float | None = 0.001
    max_residual_bias: float | None = 1.55
    max_mean_bias: float | None = 1.85
    max_bright_veins_ml: float | None = 0.2

    # The engines' limits on voxel size, for scans whose voxels are finer than their slices were.
    max_interpolated_from_mm: float | None = 2.18
    max_original_slice_mm: float | None = 1.55

    # Flags, which are 0 or 1.
    max_misread: float | None = 1.0
    max_made_up_header: float | None = 1.0
    max_contrast_agent: float | None = 1.0
    max_in_template_space: float | None = 1.0
