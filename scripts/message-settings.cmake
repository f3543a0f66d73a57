# How each package of messages is compiled here. It can be given as CMAKE_PROJECT_INCLUDE.
include_guard(GLOBAL)
include("${CMAKE_CURRENT_LIST_DIR}/wheel-includes.cmake")

# Most of the time goes into reading the same C++ headers for each message, so a library is compiled as one file.
# The other libraries' files clash. Only the generators of Jazzy and Kilted are known to allow it.
function(compile_type_support_as_one_file)
  if(rosidl_cmake_VERSION VERSION_GREATER_EQUAL 4.6 AND rosidl_cmake_VERSION VERSION_LESS 4.10)
    get_directory_property(targets BUILDSYSTEM_TARGETS)
    list(FILTER targets INCLUDE REGEX "^${PROJECT_NAME}__rosidl_typesupport_(cpp|fastrtps_c|fastrtps_cpp)$")
    set_property(TARGET ${targets} PROPERTY UNITY_BUILD ON)
    set_property(TARGET ${targets} PROPERTY UNITY_BUILD_BATCH_SIZE 0)
    set_property(TARGET ${targets} APPEND PROPERTY COMPILE_OPTIONS -Wno-redundant-decls)
  endif()
endfunction()
cmake_language(DEFER CALL compile_type_support_as_one_file)
