# The target as it is. This suits only series that lie near zero and vary by about one.
# docs/make_reference.py writes the rest of this file.
name: none
# Scaled inputs are cut off here, so that a spike can neither overflow half precision nor swamp the others.
input_limit: null
# A network's scaled target is cut off here. The quantile loss's gradient depends only on the error's sign.
target_limit: null
