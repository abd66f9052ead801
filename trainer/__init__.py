"""What happens: environments, rollouts, reflection and GRPO."""

import os

# Read when huggingface_hub is first imported. Without it, building a trainer reports to Hugging Face.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
