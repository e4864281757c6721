name: limner
display_name: limner
contributions:
  commands:
    - {id: limner.panel, title: Outline anatomy, python_name: "limner.viewer.panel:Panel"}
    - {id: limner.read, title: Open with limner, python_name: "limner.viewer.plugin:get_reader"}
    - {id: limner.write, title: Save labels with limner, python_name: "limner.viewer.plugin:write_labels"}
  widgets:
    - {command: limner.panel, display_name: Outline anatomy}
  readers:
    - command: limner.read
      accepts_directories: true
      filename_patterns:
        ["*.nii", "*.nii.gz", "*.nrrd", "*.nhdr", "*.mha", "*.mhd", "*.dcm", "*.png", "*.jpg", "*.jpeg", "*.bmp",
         "*.tif", "*.tiff", "*.mp4", "*.mov", "*.avi", "*.mkv", "*.webm", "*.stl", "*.ply", "*.vtp", "*.csv",
         "*.mrk.json", "*.fcsv"]
  writers:
    - command: limner.write
      display_name: Labels, in the scan's space
      layer_types: [labels]
      filename_extensions: [.nii.gz, .nii, .seg.nrrd, .nrrd, .mha, .dcm, .stl, .ply]
