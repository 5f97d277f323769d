"""The measures of an image: quality, the endocardial edge, and the left ventricle."""
