# Each folder uses all that a release added to the interface. Its files are never edited: add a folder instead.
file(GLOB sources CONFIGURE_DEPENDS */*.cpp)
weft_add_test(compat_test ${sources})
target_link_libraries(compat_test PRIVATE weft::core weft::numeric weft::layout weft::runtime weft::memory weft::tensor
                      weft::algorithm weft::quantize weft::io weft::testing weft::weft weft::catch2 weft::catch2_main)
