"""Labels from other patients: multi-atlas segmentation and label fusion."""
