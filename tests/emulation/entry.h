// Follows the kernel's source: exports the instantiation EMULATED_KERNEL and its signature.

thread_local __align__(16) unsigned char shared_bytes[256 << 10];

namespace emulation {

struct Parameter { int is_pointer, kind, size; };  // kind is NumPy's letter, or V for any other

template <class T> constexpr Parameter describe = {0, 'V', sizeof(T)};
template <class T> constexpr Parameter describe<const T> = describe<T>;
template <class T> constexpr Parameter describe<T*> = {1, describe<T>.kind, describe<T>.size};
template <> constexpr Parameter describe<void> = {0, 'V', 0};
#define KIND(T, letter) template <> constexpr Parameter describe<T> = {0, letter, sizeof(T)};
#define INTEGERS(T) KIND(signed T, 'i') KIND(unsigned T, 'u')
INTEGERS(char) INTEGERS(short) INTEGERS(int) INTEGERS(long) INTEGERS(long long)
KIND(bool, 'b') KIND(float, 'f') KIND(double, 'f')

template <class T> __attribute__((no_sanitize("thread", "alignment"), noipa))
void fetch(T* value, void** arguments, int index) {
    __builtin_memcpy(value, arguments[index], sizeof(T));
}

template <class T> T argument(void** arguments, int index) {
    T value;
    fetch(&value, arguments, index);
    return value;
}

template <class> struct Signature;
template <class... Types> struct Signature<void (*)(Types...)> {
    static constexpr Parameter parameters[] = {describe<Types>..., {}};
    template <int... Indices> static void call(void** arguments) {
        EMULATED_KERNEL(argument<Types>(arguments, Indices)...);
    }
    template <int count = sizeof...(Types)> static void run(void** arguments) {
        call<__integer_pack(count)...>(arguments);
    }
};

constexpr auto kernel = &EMULATED_KERNEL;
using Exported = Signature<decltype(+kernel)>;

}  // namespace emulation

#pragma GCC visibility push(default)
extern "C" {
void emulated_entry(void** arguments) { emulation::Exported::run(arguments); }
const void* emulated_parameters() { return emulation::Exported::parameters; }
void* emulated_dynamic_shared() { return shared_bytes; }
}
