"""Linear models of tables and maps, corrected for multiple comparisons."""
