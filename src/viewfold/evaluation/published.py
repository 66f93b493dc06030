"""The results that Zhang et al. published in "Factorization of View-Object Manifolds", as rows of our tables."""

from viewfold.evaluation.rows import Row


def _create_rows(columns: tuple[str, ...], *rows: tuple[str | float | None, ...]) -> list[Row]:
    """A row omits the trailing columns for which the paper has no value."""
    return [{"method": "(printed)", **dict(zip(columns, values, strict=False))} for values in rows]


_CAR_COLUMNS = ("mean_deg", "under_22.5_pct", "under_45_pct")
_ANGLE_COLUMNS = [f"{angle}_deg{suffix}" for angle in ("azimuth", "elevation", "roll") for suffix in ("", "_sd")]
_SCORE_COLUMNS = [f"{average}_score{subset}_pct" for subset in ("", "_c", "_i") for average in ("mean", "median")]

TABLE_2_HALF = _create_rows(_CAR_COLUMNS, (24.00, 87.77, 88.48))
TABLE_2_LEAVE_ONE_OUT = _create_rows(_CAR_COLUMNS, (19.34, 90.34, 90.69))
TABLE_3_3D_OBJECTS = _create_rows(("category", "under_45_pct"), ("bicycle", 94.58), ("car", 93.13))
TABLE_3_TABLE_TOP = _create_rows(("category", "under_45_pct"), ("(all)", 89.17))
TABLE_4 = _create_rows(
    ("category", "under_45_pct", "under_22.5_pct"),
    ("aeroplane", 60.3, 40.2),
    ("bicycle", 60.7, 40.3),
    ("boat", 39.7, 20.6),
    ("bus", 73.0, 68.7),
    ("car", 55.4, 46.4),
    ("chair", 50.0, 34.1),
    ("diningtable", 45.2, 37.5),
    ("motorbike", 67.2, 48.9),
    ("sofa", 75.9, 59.2),
    ("train", 56.0, 48.0),
    ("tvmonitor", 80.1, 55.1),
    ("(all)", 59.0, 44.2),
)
TABLE_5_BY_FOLD_COUNT = {
    5: _create_rows(
        ("modalities", *_ANGLE_COLUMNS),
        ("colour", 8.09, 7.90, 6.46, 6.79, 6.00, 6.49),
        ("depth", 4.72, 4.69, 3.84, 3.90, 4.78, 5.49),
        ("both", 4.67, 4.57, 3.85, 3.68, 4.59, 5.24),
    ),
    4: _create_rows(
        ("modalities", *_ANGLE_COLUMNS),
        ("colour", 8.40, 8.31, 6.60, 6.87, 6.10, 6.65),
        ("depth", 4.84, 4.78, 3.87, 4.06, 4.79, 5.61),
        ("both", 4.81, 4.77, 3.86, 3.93, 4.73, 5.49),
    ),
}
TABLE_6 = _create_rows(
    ("category", "category_pct", "under_45_pct"),
    ("bicycle", 99.79),
    ("car", 99.03),
    ("cellphone", 66.74),
    ("iron", 75.78),
    ("mouse", 48.60),
    ("shoe", 81.70),
    ("stapler", 82.66),
    ("toaster", 86.24),
    ("(all)", 80.07, 73.13),
)
TABLE_7 = _create_rows(
    ("modalities", "features", "category_pct", "instance_pct", *_SCORE_COLUMNS),
    ("colour", None, 92.00, 74.36, 61.59, 89.46, 80.36, 93.50, 82.83, 93.90),
    ("depth", None, 74.49, 36.18, 26.06, 0.00, 66.36, 86.60, 72.04, 90.03),
    ("depth", "vfh", 27.88, 13.36, 7.99, 0.00, 57.79, 62.75, 59.82, 67.46),
    ("both", None, 93.10, 74.79, 61.57, 89.29, 80.01, 93.42, 82.32, 93.80),
)
