"""The parts of MindSpore's events that are read."""

from sporo_insight._events.messages import message_class

# Text is bytes, since it may not be UTF-8.
_MESSAGES = {
    "Event": """time=1:double step=2:int64 graph=4:Graph summary=5:Summary training=6:Training
        evaluation=7:Evaluation pipeline=9:Step user_values=10:UserValues""",
    "Summary": "values=1:Value*",
    "Value": "tag=1:bytes scalar=3:float image=4:Image tensor=8:Tensor histogram=9:Histogram",
    "Image": "encoded=4:bytes",
    "Tensor": """dims=1:int64* dtype=2:int32 floats=3:float* ints=4:int32* longs=5:int64* doubles=6:double*
        unsigned=7:uint64* raw=8:bytes""",
    "Histogram": """buckets=1:Bucket* nan=2:int64 above=3:int64 below=4:int64 max=5:double min=6:double
        sum=7:double""",
    "Bucket": "left=1:double width=2:double count=3:int64",
    "Graph": "nodes=1:Node* weights=3:Named*",
    "Node": "inputs=1:Input* name=2:bytes op=3:bytes scope=4:bytes type=6:Type full_name=8:bytes",
    "Input": "name=1:bytes",
    "Named": "name=1:bytes type=2:Type",
    "Type": "tensor=2:TensorType sequence=3:Types",
    "Types": "items=1:Type*",
    "TensorType": "dtype=1:int32 shape=2:Shape",
    "Shape": "dims=1:Dimension*",
    "Dimension": "size=1:int64",
    "Training": "settings=1:Settings data=2:Data algorithm=3:Input",
    "Settings": "optimizer=1:bytes learning_rate=2:float loss_function=3:bytes epochs=4:int32 batch_size=8:int32",
    "Data": "path=1:bytes size=2:int32",
    "Evaluation": "metrics=2:bytes",
    "Step": "inputs=1:Step* options=2:Options operations=3:Operation*",
    "Operation": "options=1:Options",
    "Options": "texts=1:Text* flags=3:Flag* integers=4:Integer* numbers=5:Number*",
    "UserValues": "nested=1:UserValues* integers=3:Integer* texts=4:Text* numbers=5:Number*",
    "Text": "key=1:bytes value=2:bytes",
    "Flag": "key=1:bytes value=2:bool",
    "Integer": "key=1:bytes value=2:int32",
    "Number": "key=1:bytes value=2:double",
}
MindSporeEvent = message_class("Event", _MESSAGES)
