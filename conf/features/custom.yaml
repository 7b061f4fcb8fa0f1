# Your own tftexp.Features. Set its fields as further keys: +features.KEY=VALUE.
name: custom
_target_: null  # module.Class
