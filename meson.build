project(
  'emcore', 'c',
  version: '0.1.0.dev0',
  license: 'MIT',
  meson_version: '>=1.3',
  default_options: ['buildtype=release', 'c_std=gnu11'],
)

py = import('python').find_installation(pure: false)

subdir('src')
install_subdir(
  'emcore',
  install_dir: py.get_install_dir(),
  exclude_directories: ['__pycache__'],
)
