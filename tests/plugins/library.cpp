// A plugin library with one creator, named by -DNAME, whose plugin computes nothing.
// TensorRT's wheels have no headers, so the classes repeat the virtual functions of its interfaces, in their order.
struct InterfaceInfo { const char* kind; int major, minor; };
struct Fields { int count; const void* fields; };

struct Versioned {
    virtual int getAPILanguage() const { return 0; }
    virtual InterfaceInfo getInterfaceInfo() const = 0;
    virtual ~Versioned() = default;
};

struct Plugin : Versioned {
    InterfaceInfo getInterfaceInfo() const override { return {"PLUGIN", 1, 0}; }
    virtual void* getCapabilityInterface(int) { return nullptr; }
    virtual Plugin* clone() { return new Plugin; }
};

struct Creator : Versioned {
    InterfaceInfo getInterfaceInfo() const override { return {"PLUGIN CREATOR_V3ONE", 1, 0}; }
    virtual Plugin* createPlugin(const char*, const Fields*, int) { return new Plugin; }
    virtual const Fields* getFieldNames() { static Fields none{0, nullptr}; return &none; }
    virtual const char* getPluginName() const { return NAME; }
    virtual const char* getPluginVersion() const { return "1"; }
    virtual const char* getPluginNamespace() const { return "local"; }
};

static Creator creator;

extern "C" void setLoggerFinder(void*) {}

extern "C" Creator* const* getCreators(int& count) {
    static Creator* const creators[] = {&creator};
    count = 1;
    return creators;
}
