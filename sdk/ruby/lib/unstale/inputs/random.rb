# frozen_string_literal: true

module Unstale
  module Inputs
    # The random bytes that a render draws. If its CSP nonce is made of some, each hit gets a new one in its place.
    module Random
      SIZES = (12..128)

      def self.install = SecureRandom.singleton_class.prepend(self)

      def random_bytes(...)
        drawn = super
        Renders.current&.add_random(drawn) if SIZES.cover?(drawn.bytesize)
        drawn
      end
    end
  end
end
