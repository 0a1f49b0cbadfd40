"""Where the shipped recipes are."""

from pathlib import Path

PACKAGE = Path(__file__).parent
# Inside the package in a wheel, beside it in a checkout.
RECIPES = PACKAGE / "hyperparams" if (PACKAGE / "hyperparams").is_dir() else PACKAGE.parent / "hyperparams"
