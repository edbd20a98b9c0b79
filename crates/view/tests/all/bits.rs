//! The types as which elements are moved.

use bandwise_storage::Element;
use bandwise_view::{ElementType, with_bits};

#[test]
fn each_element_type_is_moved_as_a_type_of_its_own_size() {
    for &element_type in ElementType::ALL {
        let bits_type = with_bits!(element_type, Bits => Bits::TYPE);
        assert_eq!(bits_type.size(), element_type.size(), "{element_type}");
        assert_eq!(bits_type == ElementType::Bool, element_type == ElementType::Bool);
    }
}
