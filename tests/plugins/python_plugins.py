"""Plugins and creators of each kind, on TensorRT's real base classes."""

import tensorrt_rtx as trt


class V2Plugin(trt.IPluginV2DynamicExt):
    def __init__(self, creator):
        super().__init__()
        self.plugin_type, self.plugin_version = creator.name, creator.plugin_version
        self.plugin_namespace, self.num_outputs = creator.plugin_namespace, 1


class V3Plugin(trt.IPluginV3, trt.IPluginV3OneCore):
    def __init__(self, creator):
        trt.IPluginV3.__init__(self)
        trt.IPluginV3OneCore.__init__(self)
        self.plugin_name, self.plugin_version = creator.name, creator.plugin_version
        self.plugin_namespace = creator.plugin_namespace

    def get_capability_interface(self, kind):
        return self


def creator_class(base, plugin_class):
    class Creator(base):
        """Keeps the arguments and fields that it was given."""

        def __init__(self, name="Op", version="1", namespace="", **fields):
            super().__init__()
            self.name, self.plugin_version, self.plugin_namespace = name, version, namespace
            self.declared = fields  # TensorRT borrows the names.
            types = trt.PluginFieldType.__members__
            self.field_names = trt.PluginFieldCollection([trt.PluginField(n, b"", types[t]) for n, t in fields.items()])

        def create_plugin(self, *arguments):
            (self.fields,) = [list(one) for one in arguments if "FieldCollection" in type(one).__name__]
            self.arguments = [one for one in arguments if "FieldCollection" not in type(one).__name__]
            self.plugin = plugin_class(self)
            return self.plugin

    return Creator


V2Creator = creator_class(trt.IPluginCreator, V2Plugin)
V3Creator = creator_class(trt.IPluginCreatorV3One, V3Plugin)
QuickCreator = creator_class(trt.IPluginCreatorV3Quick, V3Plugin)
