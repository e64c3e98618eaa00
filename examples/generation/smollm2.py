"""Generates text. First run: optimum-cli export onnx -m HuggingFaceTB/SmolLM2-135M-Instruct smollm2"""

import sys

from transformers import AutoTokenizer

import onnx2trt_py

tokenizer = AutoTokenizer.from_pretrained("smollm2")
engine = onnx2trt_py.build(
    "smollm2/model.onnx", state="auto", precision="fp16", max_shapes={"past_sequence_length": 2048}
)
run = engine.stateful()

chat = [{"role": "user", "content": " ".join(sys.argv[1:]) or "What is the capital of France?"}]
new = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=True)["input_ids"]
answer = []
while new != [tokenizer.eos_token_id] and len(answer) < 200:
    new = [int(run(input_ids=[new])["logits"][0, -1].argmax())]
    answer += new
print(tokenizer.decode(answer, skip_special_tokens=True))
