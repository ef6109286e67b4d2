export module weft.core:version;
import weft.prelude.standard;

export namespace weft {

/// A release number. A later release compares greater.
struct Version {
  int major;
  int minor;
  int patch;

  friend constexpr auto operator<=>(const Version&, const Version&) = default;
};

/// The release of weft. The build reads the package's version from this line.
inline constexpr Version version{0, 3, 0};

} // namespace weft
