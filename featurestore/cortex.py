"""Names of the cortical regions and channels, in OpenBHB's order: all of `lh-`, then all of `rh-`."""

DESIKAN = (
    "bankssts", "caudalanteriorcingulate", "caudalmiddlefrontal", "cuneus", "entorhinal", "fusiform",
    "inferiorparietal", "inferiortemporal", "isthmuscingulate", "lateraloccipital", "lateralorbitofrontal",
    "lingual", "medialorbitofrontal", "middletemporal", "parahippocampal", "paracentral", "parsopercularis",
    "parsorbitalis", "parstriangularis", "pericalcarine", "postcentral", "posteriorcingulate", "precentral",
    "precuneus", "rostralanteriorcingulate", "rostralmiddlefrontal", "superiorfrontal", "superiorparietal",
    "superiortemporal", "supramarginal", "frontalpole", "temporalpole", "transversetemporal", "insula",
)  # fmt: skip

# The Desikan-Killiany-Tourville atlas shares three of Desikan's regions among their neighbours.
DKT = tuple(name for name in DESIKAN if name not in ("bankssts", "frontalpole", "temporalpole"))

DESTRIEUX = (
    "G_and_S_frontomargin", "G_and_S_occipital_inf", "G_and_S_paracentral", "G_and_S_subcentral",
    "G_and_S_transv_frontopol", "G_and_S_cingul-Ant", "G_and_S_cingul-Mid-Ant", "G_and_S_cingul-Mid-Post",
    "G_cingul-Post-dorsal", "G_cingul-Post-ventral", "G_cuneus", "G_front_inf-Opercular",
    "G_front_inf-Orbital", "G_front_inf-Triangul", "G_front_middle", "G_front_sup",
    "G_Ins_lg_and_S_cent_ins", "G_insular_short", "G_occipital_middle", "G_occipital_sup",
    "G_oc-temp_lat-fusifor", "G_oc-temp_med-Lingual", "G_oc-temp_med-Parahip", "G_orbital",
    "G_pariet_inf-Angular", "G_pariet_inf-Supramar", "G_parietal_sup", "G_postcentral", "G_precentral",
    "G_precuneus", "G_rectus", "G_subcallosal", "G_temp_sup-G_T_transv", "G_temp_sup-Lateral",
    "G_temp_sup-Plan_polar", "G_temp_sup-Plan_tempo", "G_temporal_inf", "G_temporal_middle",
    "Lat_Fis-ant-Horizont", "Lat_Fis-ant-Vertical", "Lat_Fis-post", "Pole_occipital", "Pole_temporal",
    "S_calcarine", "S_central", "S_cingul-Marginalis", "S_circular_insula_ant", "S_circular_insula_inf",
    "S_circular_insula_sup", "S_collat_transv_ant", "S_collat_transv_post", "S_front_inf", "S_front_middle",
    "S_front_sup", "S_interm_prim-Jensen", "S_intrapariet_and_P_trans", "S_oc_middle_and_Lunatus",
    "S_oc_sup_and_transversal", "S_occipital_ant", "S_oc-temp_lat", "S_oc-temp_med_and_Lingual",
    "S_orbital_lateral", "S_orbital_med-olfact", "S_orbital-H_Shaped", "S_parieto_occipital",
    "S_pericallosal", "S_postcentral", "S_precentral-inf-part", "S_precentral-sup-part", "S_suborbital",
    "S_subparietal", "S_temporal_inf", "S_temporal_sup", "S_temporal_transverse",
)  # fmt: skip

HEMISPHERES = ("lh", "rh")
CHANNEL_UNITS = {
    "surface_area_mm^2": "mm^2",
    "gray_matter_volume_mm^3": "mm^3",
    "average_thickness_mm": "mm",
    "thickness_stddev_mm": "mm",
    "integrated_rectified_mean_curvature_mm^-1": "mm^-1",
    "integrated_rectified_gaussian_curvature_mm^-2": "mm^-2",
    "intrinsic_curvature_index": "1",
}
XHEMI_UNITS = {"aparc.annot": "label", "curv": "mm^-1", "sulc": "", "thickness": "mm"}
XHEMI_VERTICES = 163_842
