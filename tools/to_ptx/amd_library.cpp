// The parts of AMD's device library that talk to its runtime, for the machine. This is compiled for amdgcn, and each
// function that it names takes the place of the program's.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): they are AMD's names

using Word = unsigned long;

#define WEFT_REGISTER(name) unsigned name() asm("llvm.nvvm.read.ptx.sreg." #name)
#define WEFT_AXES(name)                                                                                                \
  unsigned name##_x() asm("llvm.nvvm.read.ptx.sreg." #name ".x");                                                      \
  unsigned name##_y() asm("llvm.nvvm.read.ptx.sreg." #name ".y");                                                      \
  unsigned name##_z() asm("llvm.nvvm.read.ptx.sreg." #name ".z");                                                      \
  [[gnu::always_inline]] static Word name(unsigned axis) {                                                             \
    return axis == 0 ? name##_x() : axis == 1 ? name##_y() : name##_z();                                               \
  }

/// By AMD's own built-ins, so that LLVM knows which branches may part the lanes.
[[gnu::always_inline]] static Word tid(unsigned axis) {
  return axis == 0   ? __builtin_amdgcn_workitem_id_x()
         : axis == 1 ? __builtin_amdgcn_workitem_id_y()
                     : __builtin_amdgcn_workitem_id_z();
}

WEFT_AXES(ntid)
WEFT_AXES(ctaid)
WEFT_AXES(nctaid)
WEFT_REGISTER(envreg1);
WEFT_REGISTER(envreg2);

/// Unlike a bare `s_barrier`, it needs all threads at one place.
[[clang::convergent]] void synchronize_block() asm("_Z13__syncthreadsv");
void synchronize_block() { asm volatile("/*ptx*/ bar.sync 0;" ::: "memory"); }

namespace {

struct Message {
  Word count; ///< The format is the first of its words.
  Word words[127];
};

unsigned* grid_barrier() { return reinterpret_cast<unsigned*>(Word{envreg1()} << 32 | envreg2()); }

} // namespace

extern "C" {

// The machine has these.
Word __ockl_dm_alloc(Word bytes);
void __ockl_dm_dealloc(Word address);
void __assertfail(const char* assertion, const char* file, unsigned line, const char* function, Word character_bytes);
int weft_print_words(Word format, const Word* arguments);

[[gnu::always_inline]] Word __ockl_get_local_id(unsigned axis) { return tid(axis); }
[[gnu::always_inline]] Word __ockl_get_local_size(unsigned axis) { return ntid(axis); }
[[gnu::always_inline]] Word __ockl_get_group_id(unsigned axis) { return ctaid(axis); }
[[gnu::always_inline]] Word __ockl_get_num_groups(unsigned axis) { return nctaid(axis); }
[[gnu::always_inline]] Word __ockl_get_global_id(unsigned axis) { return ctaid(axis) * ntid(axis) + tid(axis); }
[[gnu::always_inline]] Word __ockl_get_global_size(unsigned axis) { return nctaid(axis) * ntid(axis); }
[[gnu::always_inline]] Word __ockl_get_local_linear_id() { return (tid(2) * ntid(1) + tid(1)) * ntid(0) + tid(0); }

int __ockl_grid_is_valid() { return grid_barrier() != nullptr ? 1 : 0; }

/// The arrivals of all blocks add up to the top bit, which so changes with each round.
void __ockl_grid_sync() {
  constexpr unsigned top = 1U << 31;
  synchronize_block();
  if (__ockl_get_local_linear_id() == 0) {
    const unsigned others = nctaid_x() * nctaid_y() * nctaid_z() - 1;
    const unsigned share = (ctaid_x() | ctaid_y() | ctaid_z()) == 0 ? top - others : 1;
    const unsigned before = __scoped_atomic_fetch_add(grid_barrier(), share, __ATOMIC_RELEASE, __MEMORY_SCOPE_DEVICE);
    while (((__scoped_atomic_load_n(grid_barrier(), __ATOMIC_ACQUIRE, __MEMORY_SCOPE_DEVICE) ^ before) & top) == 0) {
    }
  }
  synchronize_block();
}

void __assert_fail(const char* assertion, const char* file, unsigned line, const char* function) {
  __assertfail(assertion, file, line, function, 1);
}

Word __ockl_printf_begin(Word /*version*/) {
  const Word message = __ockl_dm_alloc(sizeof(Message));
  reinterpret_cast<Message*>(message)->count = 0;
  return message;
}

Word __ockl_printf_append_args(Word address, unsigned count, Word a, Word b, Word c, Word d, Word e, Word f, Word g,
                               unsigned is_last) {
  Message& message = *reinterpret_cast<Message*>(address);
  const Word values[] = {a, b, c, d, e, f, g};
  for (unsigned at = 0; at < count; ++at)
    message.words[message.count++] = values[at];
  if (is_last == 0)
    return address;
  const int result = weft_print_words(message.words[0], &message.words[1]);
  __ockl_dm_dealloc(address);
  return result;
}

Word __ockl_printf_append_string_n(Word address, const char* text, Word /*length*/, unsigned is_last) {
  return __ockl_printf_append_args(address, 1, reinterpret_cast<Word>(text), 0, 0, 0, 0, 0, 0, is_last);
}
}

// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
