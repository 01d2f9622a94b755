cc = meson.get_compiler('c')
if cc.get_argument_syntax() != 'gcc'
  error('emcore needs the vector extensions of GCC or Clang')
endif
dependencies = [
  dependency('openmp', required: get_option('openmp')),
  cc.find_library('m', required: false),
]

# No -ffast-math: it breaks NaN tests and changes the process's floating-point mode.
# The register blocks are small functions with constant sizes, to be inlined and unrolled.
common_args = [
  '-DCYTHON_INLINE=inline __attribute__((always_inline))',
] + cc.get_supported_arguments(
  '-ffp-contract=fast',
  '-fno-math-errno',
  '-Wno-unused-function',
  '--param=max-completely-peeled-insns=2000',
  '-fno-tree-ter',
  '--param=avoid-fma-max-bits=0',
)

# Keep in step with cpu.pyx, which tests for these features at import.
levels = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  avx2 = ['-mavx2', '-mfma', '-mbmi', '-mpopcnt']
  levels += {
    'avx2': avx2,
    'avx512': avx2 + ['-mavx512f', '-mavx512dq', '-mavx512vl', '-mavx512bw'],
  }
endif

# Module name: [source, compiler flags]
modules = {'cpu': ['cpu.pyx', ['-DEMCORE_VERSION="@0@"'.format(meson.project_version())]]}
foreach level, flags : levels
  modules += {
    f'kernels_@level@_float64': ['kernels.pyx', flags],
    f'kernels_@level@_float32': ['kernels_float32.pyx', flags + ['-DEMCORE_FLOAT32']],
    f'updates_@level@': ['updates.pyx', flags],
  }
endforeach

foreach name, recipe : modules
  generated = custom_target(
    name + '.c',
    input: recipe[0],
    output: name + '.c',
    depfile: name + '.c.dep',
    command: [
      py, '-m', 'cython', '-3', '--depfile', '--fast-fail',
      '--module-name', 'emcore._native.' + name,
      '-X', 'boundscheck=False,wraparound=False,cdivision=True,auto_pickle=False',
      '-I', meson.current_source_dir(), '@INPUT@', '-o', '@OUTPUT@',
    ],
  )
  py.extension_module(
    name, generated,
    c_args: common_args + recipe[1],
    dependencies: dependencies,
    limited_api: '3.11',
    install: true,
    subdir: 'emcore/_native',
  )
endforeach
