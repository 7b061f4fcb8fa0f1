"""The Hydra configuration. This file lets Hydra find it inside an installed wheel."""
