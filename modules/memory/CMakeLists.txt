_weft_add_module(memory
  INTERFACES
    memory.cppm adaptors.cppm allocator.cppm base_resources.cppm block_table.cppm buffer.cppm concepts.cppm
    defaults.cppm free_index.cppm hooks.cppm misuse.cppm pool.cppm pool_books.cppm resource_ref.cppm static_pool.cppm
  SOURCES adaptors.cpp buffer.cpp defaults.cpp hooks.cpp misuse.cpp pool.cpp static_pool.cpp
  IMPORTS runtime)
