"""Normative models: where each scan lies among controls of its age, sex, site and head size."""
