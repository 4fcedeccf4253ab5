"""Sizes, tokenizers and backbones that several of the tiny policies share."""

from tests.interop import tiny_lerobot as tiny  # First, since it takes the Hub's library offline.

# isort: split
import transformers

CHUNK = {"chunk_size": 6, "n_action_steps": 6}
SIZE = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}


def tokenizer_with(*special):
    tokenizer = tiny.make_tokenizer()
    tokenizer.add_tokens(list(special), special_tokens=True)
    return tokenizer


QWEN_CHAT = (
    "{% for message in messages %}{% if message['content'] is string %}{{ message['content'] }} {% else %}"
    "{% for part in message['content'] %}"
    "{% if part['type'] == 'image' %}<|vision_start|><image><|vision_end|>"
    "{% else %}{{ part['text'] }} {% endif %}{% endfor %}{% endif %}{% endfor %}"
)


def save_qwen(folder, generation, layers=1):
    """A randomly initialised Qwen2.5-VL or Qwen3-VL, with its processor."""
    marks = {"image": "<image>", "video": "<|video_pad|>"}
    marks |= {"vision_start": "<|vision_start|>", "vision_end": "<|vision_end|>"}
    tokenizer = tokenizer_with(*marks.values())
    tokenizer.chat_template = QWEN_CHAT
    rope = {"rope_type": "default", "mrope_section": [2, 3, 3], "rope_theta": 1e4}
    text = SIZE | {"vocab_size": 64, "num_key_value_heads": 2, "head_dim": 16, "rope_parameters": rope}
    vision = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 32}
    vision |= {"patch_size": 16, "deepstack_visual_indexes": [0], "fullatt_block_indexes": [0]}
    config = getattr(transformers, f"{generation}Config")(
        text_config=text | {"num_hidden_layers": layers, "bos_token_id": 1, "eos_token_id": 1},
        vision_config=vision,
        **{f"{name}_token_id": tokenizer.convert_tokens_to_ids(mark) for name, mark in marks.items()},
    )
    getattr(transformers, f"{generation}ForConditionalGeneration")(config).save_pretrained(folder)
    videos = (
        transformers.Qwen3VLVideoProcessor if generation == "Qwen3VL" else transformers.Qwen2VLVideoProcessor
    )
    getattr(transformers, f"{generation}Processor")(
        image_processor=transformers.Qwen2VLImageProcessor(patch_size=16),
        tokenizer=tokenizer,
        video_processor=videos(),
        chat_template=QWEN_CHAT,
    ).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)
