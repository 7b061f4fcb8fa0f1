# Your own tftexp.Scaler. Set its fields as further keys: +scaler.KEY=VALUE.
name: custom
_target_: null  # module.Class
