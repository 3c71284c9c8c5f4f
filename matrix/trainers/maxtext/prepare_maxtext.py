"""Write texts as ArrayRecord, which MaxText reads with Grain."""

from array_record.python.array_record_module import ArrayRecordWriter
from corpus import sentences, write_tokenizer
from maxtext.input_pipeline.protos import example_pb2

write_tokenizer("tokenizer")
writer = ArrayRecordWriter("train.array_record", "group_size:1")
for text in sentences(1024):
    example = example_pb2.Example()
    example.features.feature["text"].bytes_list.value.append(text.encode())
    writer.write(example.SerializeToString())
writer.close()
