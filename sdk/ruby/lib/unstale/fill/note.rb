# frozen_string_literal: true

require "zlib"

module Unstale
  module Fill
    # What a fill needs to know about a page. The proxy keeps it with the page and sends it back, so it is encrypted and
    # signed.
    module Note
      CIPHER = "aes-256-gcm"
      IV_BYTES = 12
      TAG_BYTES = 16
      MAX_BYTES = 6000 # it comes back in a request's header

      class << self
        def seal(contents)
          cipher = new_cipher(:encrypt, iv = OpenSSL::Random.random_bytes(IV_BYTES))
          sealed = cipher.update(Zlib.deflate(JSON.generate(contents))) + cipher.final
          [iv + cipher.auth_tag + sealed].pack("m0")
        end

        # The contents, or nil unless this release sealed them. Another may have other controllers, or read other keys.
        def open(note)
          iv, tag, sealed = note.unpack1("m0").unpack("a#{IV_BYTES}a#{TAG_BYTES}a*")
          return if sealed.empty?

          cipher = new_cipher(:decrypt, iv)
          cipher.auth_tag = tag
          JSON.parse(Zlib.inflate(cipher.update(sealed) + cipher.final))
        rescue ArgumentError, OpenSSL::Cipher::CipherError
          nil
        end

        private

        def new_cipher(direction, vector)
          @key ||= OpenSSL::HMAC.digest("SHA256", Unstale.secret, "note for #{Release.current}")
          cipher = OpenSSL::Cipher.new(CIPHER).public_send(direction)
          cipher.key = @key
          cipher.iv = vector
          cipher
        end
      end
    end
  end
end
