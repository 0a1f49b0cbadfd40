"""Publishing to the Hugging Face Hub with the zoo's commands and ``huggingface_sb3``'s calls."""

_registered = False


def register() -> None:
    """Repair the clients and give Rainbow's cards working commands. Calling it again does nothing."""
    # The start-up hook calls this function as that package loads, so load it before anything else.
    import huggingface_sb3  # noqa: F401

    global _registered
    if _registered:
        return
    _registered = True

    from huggingface_hub import HfApi

    from sb3_rainbow.hub import card, repairs
    from sb3_rainbow.patching import around

    repairs.install()
    around(HfApi, "upload_folder", card.complete_and_upload)
