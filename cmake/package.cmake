# The package holds sources. A BMI suits only the flags and GPU architectures that made it, and the
# targets that CMake invents for imported modules would ignore the offload launcher.
include(CMakePackageConfigHelpers)
write_basic_package_version_file(weft-config-version.cmake COMPATIBILITY SameMinorVersion ARCH_INDEPENDENT)

install(DIRECTORY modules docs examples DESTINATION share/weft)
install(FILES LICENSE README.md DESTINATION share/weft)
install(DIRECTORY tools/launcher tools/to_ptx tools/weft DESTINATION share/weft/tools)
install(FILES cmake/architectures.cmake cmake/launcher.cmake cmake/platform.cmake cmake/requirements.cmake cmake/targets.cmake
              cmake/vendor_names.cmake cmake/vendors.cmake cmake/weft-config.cmake ${PROJECT_BINARY_DIR}/weft-config-version.cmake
        DESTINATION share/weft/cmake)

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME weft-${PROJECT_VERSION})
include(CPack)
