if(NOT TARGET weft::weft)
  add_subdirectory("${CMAKE_CURRENT_LIST_DIR}/../modules" "${CMAKE_BINARY_DIR}/weft")
endif()
