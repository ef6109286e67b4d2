# The one table of what CUDA and HIP each call a thing. An entry is what follows `cuda` and `hip`, or `CUDA's=HIP's`.
# It gives the headers that map either vendor's names onto the other's, and the machine's libamdhip64.
include_guard(GLOBAL)

# Calls that take the same bits, so that the machine has one function under both names.
set_property(GLOBAL PROPERTY WEFT_ALIKE_CALLS
  DeviceCanAccessPeer DeviceDisablePeerAccess DeviceEnablePeerAccess DeviceGetDefaultMemPool DeviceGetLimit DeviceGetMemPool
  DeviceGetPCIBusId DeviceGetStreamPriorityRange DeviceReset DeviceSetCacheConfig DeviceSetLimit DeviceSetMemPool DeviceSynchronize
  EventCreate EventDestroy EventElapsedTime EventQuery EventRecord EventRecordWithFlags EventSynchronize
  FreeAsync FreeHost=HostFree FuncSetAttribute FuncSetCacheConfig
  GetDevice GetDeviceCount GetDeviceFlags GetLastError GetSymbolAddress GetSymbolSize
  GraphAddChildGraphNode GraphAddEmptyNode GraphAddHostNode GraphAddMemcpyNode GraphAddMemcpyNode1D GraphClone GraphCreate
  GraphDestroy GraphExecDestroy GraphGetNodes GraphInstantiateWithFlags GraphLaunch GraphUpload
  HostGetDevicePointer HostRegister HostUnregister LaunchHostFunc LaunchKernel
  Malloc Malloc3D MallocAsync MallocFromPoolAsync MallocManaged MallocPitch MemGetInfo
  MemPoolCreate MemPoolDestroy MemPoolGetAttribute MemPoolSetAccess MemPoolSetAttribute MemPoolTrimTo
  Memcpy Memcpy2D Memcpy2DAsync Memcpy3D Memcpy3DAsync MemcpyAsync MemcpyFromSymbol MemcpyFromSymbolAsync MemcpyPeer
  MemcpyPeerAsync MemcpyToSymbol MemcpyToSymbolAsync Memset Memset2D Memset2DAsync Memset3D Memset3DAsync MemsetAsync
  OccupancyMaxActiveBlocksPerMultiprocessor OccupancyMaxActiveBlocksPerMultiprocessorWithFlags PeekAtLastError
  ProfilerStart ProfilerStop SetDevice SetDeviceFlags
  StreamAddCallback StreamAttachMemAsync StreamBeginCapture StreamCreate StreamCreateWithFlags StreamCreateWithPriority
  StreamDestroy StreamEndCapture StreamGetDevice StreamGetFlags StreamGetPriority StreamIsCapturing StreamQuery
  StreamSynchronize StreamWaitEvent ThreadExchangeStreamCaptureMode)

# Calls that are alike only in the source, and types and constants.
set_property(GLOBAL PROPERTY WEFT_OTHER_NAMES
  DeviceGetAttribute DriverGetVersion EventCreateWithFlags Free FuncGetAttributes GetDeviceProperties GetErrorName GetErrorString
  GraphAddKernelNode GraphAddMemsetNode GraphExecKernelNodeSetParams GraphInstantiate HostAlloc=HostMalloc
  LaunchCooperativeKernel MemAdvise MemPrefetchAsync OccupancyMaxPotentialBlockSize PointerGetAttributes RuntimeGetVersion
  StreamGetCaptureInfo
  DeviceProp=DeviceProp_t DeviceAttr=DeviceAttribute_t Error_t Event_t Extent FuncAttributes Graph_t GraphExec_t GraphNode_t
  HostFn_t HostNodeParams KernelNodeParams MemPool_t Memcpy3DParms MemcpyKind MemsetParams PitchedPtr
  PointerAttributes=PointerAttribute_t Stream_t StreamCallback_t StreamCaptureMode StreamCaptureStatus
  Success ErrorAssert ErrorCooperativeLaunchTooLarge ErrorIllegalAddress ErrorInsufficientDriver ErrorInvalidConfiguration
  ErrorInvalidDevice ErrorInvalidDeviceFunction ErrorInvalidMemcpyDirection ErrorInvalidPitchValue ErrorInvalidResourceHandle
  ErrorInvalidSymbol ErrorInvalidValue ErrorLaunchFailure ErrorLaunchOutOfResources ErrorMemoryAllocation=ErrorOutOfMemory
  ErrorNoDevice ErrorNoKernelImageForDevice=ErrorNoBinaryForGpu ErrorNotReady ErrorNotSupported
  ErrorPeerAccessAlreadyEnabled ErrorStreamCaptureImplicit ErrorUnknown
  DevAttrClockRate=DeviceAttributeClockRate DevAttrComputeCapabilityMajor=DeviceAttributeComputeCapabilityMajor
  DevAttrComputeCapabilityMinor=DeviceAttributeComputeCapabilityMinor DevAttrCooperativeLaunch=DeviceAttributeCooperativeLaunch
  DevAttrGlobalMemoryBusWidth=DeviceAttributeMemoryBusWidth DevAttrL2CacheSize=DeviceAttributeL2CacheSize
  DevAttrMaxGridDimX=DeviceAttributeMaxGridDimX DevAttrMaxSharedMemoryPerBlock=DeviceAttributeMaxSharedMemoryPerBlock
  DevAttrMaxSharedMemoryPerBlockOptin=DeviceAttributeSharedMemPerBlockOptin DevAttrMaxThreadsPerBlock=DeviceAttributeMaxThreadsPerBlock
  DevAttrMaxThreadsPerMultiProcessor=DeviceAttributeMaxThreadsPerMultiProcessor DevAttrMemoryClockRate=DeviceAttributeMemoryClockRate
  DevAttrMultiProcessorCount=DeviceAttributeMultiprocessorCount DevAttrWarpSize=DeviceAttributeWarpSize
  DeviceMapHost DeviceScheduleAuto DeviceScheduleBlockingSync DeviceScheduleSpin DeviceScheduleYield
  EventBlockingSync EventDefault EventDisableTiming
  FuncAttributeMaxDynamicSharedMemorySize FuncAttributePreferredSharedMemoryCarveout FuncCachePreferEqual FuncCachePreferL1
  FuncCachePreferNone FuncCachePreferShared
  HostAllocDefault=HostMallocDefault HostAllocMapped=HostMallocMapped HostAllocPortable=HostMallocPortable
  HostAllocWriteCombined=HostMallocWriteCombined HostRegisterDefault HostRegisterMapped HostRegisterPortable HostRegisterReadOnly
  LimitMallocHeapSize LimitPrintfFifoSize LimitStackSize MemAttachGlobal MemAttachHost
  MemcpyDefault MemcpyDeviceToDevice MemcpyDeviceToHost MemcpyHostToDevice MemcpyHostToHost
  MemoryTypeDevice MemoryTypeHost MemoryTypeManaged
  StreamCaptureModeGlobal StreamCaptureModeRelaxed StreamCaptureModeThreadLocal StreamCaptureStatusActive StreamCaptureStatusNone
  StreamDefault StreamLegacy StreamNonBlocking StreamPerThread)

# Sets `result` to the lines that `pattern` makes of a table's entries, with \1 for CUDA's name and \2 for HIP's.
function(_weft_spell_names result pattern)
  set(entries ${ARGN})
  list(TRANSFORM entries REPLACE "^([^=]+)$" "\\1=\\1")
  list(TRANSFORM entries REPLACE "^(.+)=(.+)$" "${pattern}\n")
  list(JOIN entries "" text)
  set(${result} "${text}" PARENT_SCOPE)
endfunction()

# Writes weft/hip_as_cuda.h and weft/cuda_as_hip.h into a folder.
function(_weft_write_vendor_names folder)
  get_property(calls GLOBAL PROPERTY WEFT_ALIKE_CALLS)
  get_property(others GLOBAL PROPERTY WEFT_OTHER_NAMES)
  _weft_spell_names(hip_as_cuda "#define hip\\2 cuda\\1" ${calls} ${others})
  _weft_spell_names(cuda_as_hip "#define cuda\\1 hip\\2" ${calls} ${others})
  file(CONFIGURE OUTPUT "${folder}/weft/hip_as_cuda.h" CONTENT "#pragma once\n${hip_as_cuda}")
  file(CONFIGURE OUTPUT "${folder}/weft/cuda_as_hip.h" CONTENT "#pragma once\n${cuda_as_hip}")
endfunction()
