// A second kernel for TensorFlow's PyFunc operation, which `horovod/tensorflow/kernel.py` chooses by a label.
//
// Its inputs are floats, and each has an output of its shape. PyFunc's own kernel converts each to and from a NumPy
// array. This one hands Python only their addresses, and writes an output over its input where nothing else needs that.
// It uses only TensorFlow's C interface, which stays the same between versions.
#include <dlfcn.h>
#include <stddef.h>
#include <stdlib.h>

#include "window.h"

#define TF_FLOAT 1
#define TF_INTERNAL 13
#define MOST_TOKEN_BYTES 63
#define MOST_DIMENSIONS 255  // TensorFlow's own limit

// The result, the name and the parameters of each of TensorFlow's functions that is used. Its objects are `void *`.
#define FUNCTIONS(F)                                                                                            \
    F(void *, NewStatus, void)                                                                                  \
    F(void, DeleteStatus, void *)                                                                               \
    F(void, SetStatus, void *, int, const char *)                                                               \
    F(int, GetCode, void *)                                                                                     \
    F(void *, NewKernelBuilder, const char *, const char *, void *(*)(void *), void (*)(void *, void *),        \
      void (*)(void *))                                                                                         \
    F(void, KernelBuilder_Label, void *, const char *)                                                          \
    F(void, RegisterKernelBuilder, const char *, void *, void *)                                                \
    F(void, OpKernelConstruction_GetAttrString, void *, const char *, char *, size_t, void *)                   \
    F(void, OpKernelContext_Failure, void *, void *)                                                            \
    F(int, NumInputs, void *)                                                                                   \
    F(void, GetInput, void *, int, void **, void *)                                                             \
    F(void *, ForwardInputOrAllocateOutput, void *, const int *, int, int, const int64_t *, int, int *, void *) \
    F(int, TensorType, void *)                                                                                  \
    F(int, NumDims, void *)                                                                                     \
    F(int64_t, Dim, void *, int)                                                                                \
    F(void *, TensorData, void *)                                                                               \
    F(void, DeleteTensor, void *)

#define DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
static struct {
    FUNCTIONS(DECLARE)
} tf;

// Python's function. `shapes` has each tensor's number of dimensions, followed by those. It sets `status`.
typedef void compute_in_python(const char *token, const int64_t *shapes, int64_t shapes_bytes, void **sources,
                               void **targets, void *status);
static compute_in_python *python;

// One run of the kernel.
struct call {
    void *context;
    void *status;
    void **sources;
    void **targets;
    int64_t *shapes;
    int64_t shapes_length;
};

// All that a kernel keeps is its operation's token. If it has none, Python finds no function for it.
static void *create(void *construction) {
    char *token = calloc(MOST_TOKEN_BYTES + 1, 1);
    void *status = tf.NewStatus();
    if (token)
        tf.OpKernelConstruction_GetAttrString(construction, "token", token, MOST_TOKEN_BYTES, status);
    tf.DeleteStatus(status);
    return token;
}

// Note an input's address and shape, and make its output. Gives false, with the status set, if that fails.
static bool add_tensor(struct call *call, int index) {
    void *input;
    tf.GetInput(call->context, index, &input, call->status);
    if (tf.GetCode(call->status))
        return false;
    bool is_float = tf.TensorType(input) == TF_FLOAT;
    int dimensions = tf.NumDims(input);
    call->shapes[call->shapes_length++] = dimensions;
    int64_t *shape = call->shapes + call->shapes_length;
    for (int dimension = 0; dimension < dimensions; dimension++)
        shape[dimension] = tf.Dim(input, dimension);
    call->shapes_length += dimensions;
    call->sources[index] = tf.TensorData(input);
    tf.DeleteTensor(input);  // the context keeps its memory, and reuses that only if nobody else refers to it
    if (!is_float) {
        tf.SetStatus(call->status, TF_INTERNAL, "The kernel of an allreduce takes only float32.");
        return false;
    }
    int reused;
    void *output = tf.ForwardInputOrAllocateOutput(call->context, &index, 1, index, shape, dimensions, &reused,
                                                   call->status);
    if (tf.GetCode(call->status))
        return false;
    call->targets[index] = tf.TensorData(output);
    tf.DeleteTensor(output);
    return true;
}

static void run(struct call *call, const char *token, int count) {
    if (!token || !call->sources || !call->targets || !call->shapes) {
        tf.SetStatus(call->status, TF_INTERNAL, "The kernel of an allreduce is out of memory.");
        return;
    }
    for (int index = 0; index < count; index++)
        if (!add_tensor(call, index))
            return;
    tf.SetStatus(call->status, TF_INTERNAL, "An allreduce was interrupted.");  // unless Python says otherwise
    python(token, call->shapes, call->shapes_length * sizeof(int64_t), call->sources, call->targets, call->status);
}

static void compute(void *token, void *context) {
    int count = tf.NumInputs(context);
    struct call call = {
        .context = context,
        .status = tf.NewStatus(),
        .sources = malloc(count * sizeof(void *)),
        .targets = malloc(count * sizeof(void *)),
        .shapes = malloc(count * (1 + MOST_DIMENSIONS) * sizeof(int64_t)),
    };
    run(&call, token, count);
    if (tf.GetCode(call.status))
        tf.OpKernelContext_Failure(context, call.status);
    free(call.shapes);
    free(call.targets);
    free(call.sources);
    tf.DeleteStatus(call.status);
}

// Register the kernel with the TensorFlow whose library has this handle. Gives false if that lacks a function.
EXPORT bool register_kernel(void *library, const char *label, compute_in_python *function) {
#define FIND(result, name, ...)                   \
    if (!(tf.name = dlsym(library, "TF_" #name))) \
        return false;
    FUNCTIONS(FIND)
    python = function;
    void *builder = tf.NewKernelBuilder("PyFunc", "CPU", create, compute, free);
    tf.KernelBuilder_Label(builder, label);
    void *status = tf.NewStatus();
    tf.RegisterKernelBuilder(label, builder, status);
    bool is_registered = !tf.GetCode(status);
    tf.DeleteStatus(status);
    return is_registered;
}
