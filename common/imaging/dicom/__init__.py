"""DICOM: headers, the choice of series, pixels, and contours."""
