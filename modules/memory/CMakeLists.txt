_weft_add_module(memory
  INTERFACES
    memory.cppm buffer.cppm
    host/allocator.cppm host/hooks.cppm
    pool/pool.cppm pool/static_pool.cppm
    resource/adaptors.cppm resource/base_resources.cppm resource/concepts.cppm resource/defaults.cppm
    resource/misuse.cppm resource/resource_ref.cppm
  HOST_INTERFACES host/system_memory.cppm pool/block_table.cppm pool/free_index.cppm pool/pool_metadata.cppm
  SOURCES
    buffer.cpp
    host/hooks.cpp
    pool/pool.cpp pool/static_pool.cpp
    resource/adaptors.cpp resource/defaults.cpp resource/misuse.cpp
  IMPORTS runtime)
